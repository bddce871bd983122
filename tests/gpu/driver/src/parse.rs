//! Reads PTX text, and refuses all that it does not know.

use std::collections::HashMap;

use crate::machine::{Action, Address, Entry, Instruction, SPECIAL_REGISTERS, Value};
use crate::memory::{Memory, Space};
use crate::{Result, arithmetic};

const PARAMETER_BYTES: usize = 4096;
/// The kind of a parameter, beside those of [`arithmetic::meaning`].
const PARAMETER: char = 'P';

/// The entry points by name. The module's arrays go into `memory`.
pub fn module(text: &str, memory: &mut Memory) -> Result<HashMap<String, Entry>> {
    let mut parser = Parser { rest: text, ..Parser::default() };
    parser.expect(".version 7.0 .target sm_60 .address_size 64")?;
    let mut entries = HashMap::new();
    while !parser.rest.trim_start().is_empty() {
        if parser.accept(".global") {
            parser.array(memory)?;
        } else if parser.accept(".extern") {
            parser.expect(".shared .align 8 .b8")?;
            let name = parser.token();
            parser.arrays.insert(name, 0);
            parser.expect("[ ] ;")?;
        } else if parser.expect(".visible").is_ok() && parser.accept(".func") {
            let name = parser.token();
            parser.functions.insert(name, parser.rest);
            parser.rest = parser.rest.split_once("ret;\n}").ok_or("a function has no end")?.1;
        } else {
            parser.expect(".entry")?;
            entries.insert(parser.token().into(), parser.entry()?);
        }
    }
    Ok(entries)
}

fn space(opcode: &str) -> Space {
    let named = [(".nc", Space::ReadOnly), (".global", Space::Global), (".shared", Space::Shared)];
    named.into_iter().find(|(name, _)| opcode.contains(name)).map_or(Space::Generic, |own| own.1)
}

#[derive(Default)]
struct Parser<'a> {
    rest: &'a str,
    arrays: HashMap<&'a str, u64>,
    /// The text after each function's name. It is read at each call, as if it stood there.
    functions: HashMap<&'a str, &'a str>,
    /// The registers and their kinds, for each open pair of braces.
    scopes: Vec<HashMap<String, (usize, char)>>,
    /// Those in use, and the most that ever were.
    n_registers: usize,
    most_registers: usize,
    instructions: Vec<Instruction>,
    positions: HashMap<usize, usize>,
    labels: HashMap<&'a str, usize>,
    label_lists: HashMap<&'a str, Vec<usize>>,
}

impl<'a> Parser<'a> {
    /// A word, or one character of punctuation.
    fn token(&mut self) -> &'a str {
        let text = self.rest.trim_start();
        let end = text.find(|c: char| !c.is_ascii_alphanumeric() && !"._%".contains(c));
        let token;
        (token, self.rest) = text.split_at(end.map_or(text.len(), |end| end.max(1)));
        token
    }

    fn accept(&mut self, token: &str) -> bool {
        let before = self.rest;
        let found = self.token() == token;
        self.rest = if found { self.rest } else { before };
        found
    }

    fn expect(&mut self, tokens: &str) -> Result<()> {
        match tokens.split(' ').find(|token| !self.accept(token)) {
            Some(token) => Err(format!("expected `{token}`, but found `{}`", self.token())),
            None => Ok(()),
        }
    }

    /// Items between commas, up to `end`.
    fn list<T>(&mut self, end: &str, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.accept(",") {
            items.push(item(self)?);
        }
        self.expect(end).map(|()| items)
    }

    fn number<T: std::str::FromStr>(&mut self) -> Result<T> {
        let token = self.token();
        let is_octal = token.len() > 1 && token.starts_with('0');
        token.parse().ok().filter(|_| !is_octal).ok_or_else(|| format!("unknown number `{token}`"))
    }

    fn array(&mut self, memory: &mut Memory) -> Result<()> {
        self.expect(".align 4 .u32")?;
        let name = self.token();
        self.expect("[ ] = {")?;
        let values = self.list("} ;", |parser| Ok(Some(parser.number::<u32>()?.into())))?;
        let start = memory.reserve(4 * values.len() as u64);
        memory.insert(start, 4, &values, false);
        self.arrays.insert(name, start);
        Ok(())
    }

    fn declare(&mut self, name: String, kind: char) -> Result<()> {
        let scope = self.scopes.last_mut().expect("an entry is open");
        let earlier = scope.insert(name, (self.n_registers, kind));
        self.n_registers += 1;
        self.most_registers = self.most_registers.max(self.n_registers);
        earlier.map_or(Ok(()), |_| Err("a name is declared twice".into()))
    }

    fn kind(&mut self) -> Result<char> {
        match self.token() {
            ".pred" => Ok('p'),
            ".u32" => Ok('w'),
            ".u64" => Ok('u'),
            ".f64" => Ok('f'),
            other => Err(format!("unknown type `{other}`")),
        }
    }

    fn push(&mut self, action: Action) {
        self.instructions.push(Instruction { guard: None, action });
    }

    fn registers(&mut self) -> Result<()> {
        let (kind, first) = (self.kind()?, self.n_registers);
        let declared = self.list(";", |parser| {
            let name = parser.token();
            if !parser.accept("<") {
                return parser.declare(name.into(), kind);
            }
            (0..parser.number()?)
                .try_for_each(|k: u32| parser.declare(format!("{name}{k}"), kind))?;
            parser.expect(">")
        });
        declared.map(|_| self.push(Action::Forget(first..self.n_registers)))
    }

    fn entry(&mut self) -> Result<Entry> {
        (self.scopes, self.n_registers) = (vec![HashMap::new()], 0);
        (self.labels, self.label_lists, self.positions) = Default::default();
        SPECIAL_REGISTERS.into_iter().try_for_each(|name| self.declare(name.into(), 'w'))?;
        self.expect("(")?;
        let parameters = self.list(") .maxntid", |parser| {
            parser.expect(".param .u64")?;
            let name = parser.token();
            parser.declare(name.into(), PARAMETER)
        })?;
        if 8 * parameters.len() > PARAMETER_BYTES {
            return Err("there are too many parameters".into());
        }
        let most_threads = self.number()?;
        self.expect(", 1 , 1 .minnctapersm 1 {")?;
        self.body()?;
        let labels = (0..self.labels.len()).map(|label| self.positions.get(&label).copied());
        let labels = labels.collect::<Option<_>>().ok_or("unknown label")?;
        let (n_parameters, n_registers) = (parameters.len(), self.most_registers);
        let instructions = std::mem::take(&mut self.instructions);
        Ok(Entry { n_parameters, n_registers, most_threads, instructions, labels })
    }

    /// Up to the brace that closes the only open scope.
    fn body(&mut self) -> Result<()> {
        while !self.scopes.is_empty() {
            match self.token() {
                "{" => self.scopes.push(HashMap::new()),
                "}" => self.n_registers -= self.scopes.pop().map_or(0, |scope| scope.len()),
                ".reg" => self.registers()?,
                "call.uni" => self.call()?,
                "mov.b64" if self.rest.split(';').next().is_some_and(|own| own.contains('{')) => {
                    self.halves()?
                }
                "@" => {
                    let wanted = u64::from(!self.accept("!"));
                    let (guard, opcode) = (Some((self.register('p')?, wanted)), self.token());
                    let action = self.action(opcode)?;
                    self.instructions.push(Instruction { guard, action });
                }
                word if !self.accept(":") => self.action(word).map(|action| self.push(action))?,
                name if self.accept(".branchtargets") => {
                    let labels = self.list(";", |parser| Ok(parser.next_label()))?;
                    self.label_lists.insert(name, labels);
                }
                name => {
                    let label = self.label(name);
                    if self.positions.insert(label, self.instructions.len()).is_some() {
                        return Err(format!("the label `{name}` is set twice"));
                    }
                }
            }
        }
        Ok(())
    }

    /// The function sees copies of its arguments, and no other register. It returns at its end.
    fn call(&mut self) -> Result<()> {
        let name = self.token();
        let mut text = *self.functions.get(name).ok_or("unknown function")?;
        self.expect(", (")?;
        let names = self.list(") ;", |parser| Ok(parser.token()))?;
        let known = |name| self.scopes.iter().rev().find_map(|scope| scope.get(name).copied());
        let given: Vec<_> = names.into_iter().map(known).collect();
        std::mem::swap(&mut self.rest, &mut text);
        let (outer, first) =
            (std::mem::replace(&mut self.scopes, vec![HashMap::new()]), self.n_registers);
        self.expect("(")?;
        let kinds = self.list(") {", |parser| {
            let kind = parser.expect(".reg").and_then(|()| parser.kind())?;
            let name = parser.token();
            parser.declare(name.into(), kind).map(|()| Some(kind))
        })?;
        if !given.iter().map(|own| own.map(|(_, kind)| kind)).eq(kinds) {
            return Err("a call's arguments do not fit".into());
        }
        for (to, (from, _)) in (first..).zip(given.into_iter().flatten()) {
            self.push(Action::Compute {
                to,
                function: |[a, ..]| a,
                operands: [Value::Register(from); 3],
            });
        }
        self.body()?;
        self.instructions.pop();
        (self.rest, self.scopes) = (text, outer);
        Ok(())
    }

    /// Cuts a number into two words, or joins them.
    fn halves(&mut self) -> Result<()> {
        if self.accept("{") {
            let halves = self.list("}", |parser| parser.register('w'))?;
            let operands = [self.operand('b')?; 3];
            self.push(Action::Compute {
                to: halves[0],
                function: |[a, ..]| a << 32 >> 32,
                operands,
            });
            self.push(Action::Compute { to: halves[1], function: |[a, ..]| a >> 32, operands });
        } else {
            let to = self.register('b')?;
            self.expect(", {")?;
            let halves = self.list("}", |parser| parser.register('w').map(Value::Register))?;
            let operands = [halves[0], halves[1], halves[1]];
            self.push(Action::Compute {
                to,
                function: |[low, high, _]| low | high << 32,
                operands,
            });
        }
        self.expect(";")
    }

    fn label(&mut self, name: &'a str) -> usize {
        let count = self.labels.len();
        *self.labels.entry(name).or_insert(count)
    }

    fn next_label(&mut self) -> usize {
        let name = self.token();
        self.label(name)
    }

    fn register(&mut self, wanted: char) -> Result<usize> {
        let name = self.token();
        match self.scopes.iter().rev().find_map(|scope| scope.get(name)) {
            Some(&(index, kind)) if kind == wanted || wanted == 'b' && "uf".contains(kind) => {
                Ok(index)
            }
            _ => Err(format!("unknown register `{name}` of the kind {wanted}")),
        }
    }

    /// An operand after a comma.
    fn operand(&mut self, kind: char) -> Result<Value> {
        self.expect(",")?;
        let before = self.rest;
        let token = self.token();
        let float = token.strip_prefix("0d").filter(|digits| digits.len() == 16);
        let constant = match kind {
            'f' => float.and_then(|digits| u64::from_str_radix(digits, 16).ok()),
            'u' => self.arrays.get(token).copied(),
            _ => None,
        };
        if let Some(constant) = constant {
            return Ok(Value::Number(constant));
        }
        self.rest = before;
        match (kind, token.starts_with('%')) {
            ('u' | 'b', false) => self.number().map(Value::Number),
            ('w', false) => Ok(Value::Number(self.number::<u32>()?.into())),
            _ => self.register(kind).map(Value::Register),
        }
    }

    /// The offset is a signed 32-bit number.
    fn address(&mut self, kind: char) -> Result<Address> {
        self.expect("[")?;
        let base = Value::Register(self.register(kind)?);
        let offset = match kind != PARAMETER && self.accept("+") {
            true if self.accept("-") => -self.number::<i32>()?,
            true => self.number::<i32>()?,
            false => 0,
        };
        self.expect("]").map(|()| (base, offset as u64))
    }

    fn load(&mut self, kind: char, from: char) -> Result<(usize, Address)> {
        let to = self.register(kind)?;
        self.expect(",")?;
        Ok((to, self.address(from)?))
    }

    fn action(&mut self, opcode: &str) -> Result<Action> {
        let action = match opcode {
            "ret" => Action::Return,
            "bra.uni" => {
                Action::Branch { index: Value::Number(0), labels: vec![self.next_label()] }
            }
            "brx.idx.uni" => {
                let index = Value::Register(self.register('w')?);
                self.expect(",")?;
                let name = self.token();
                let labels = self.label_lists.get(name).ok_or("unknown list of labels")?.clone();
                Action::Branch { index, labels }
            }
            "ld.param.u64" => {
                let (to, (parameter, _)) = self.load('u', PARAMETER)?;
                Action::Compute { to, function: |[a, ..]| a, operands: [parameter; 3] }
            }
            "bar.sync" => self.expect("0").map(|()| Action::Barrier)?,
            "vote.sync.all.pred" => {
                let to = self.register('p')?;
                let from = self.expect(",").and_then(|()| self.register('p'))?;
                self.expect(", 0xffffffff").map(|()| Action::Vote { to, from })?
            }
            "shfl.sync.bfly.b32" => {
                let to = self.register('w')?;
                let from = self.expect(",").and_then(|()| self.register('w'))?;
                let bits = self.expect(",").and_then(|()| self.number())?;
                self.expect(", 31 , 0xffffffff").map(|()| Action::Shuffle { to, from, bits })?
            }
            "selp.f64" => {
                let to = self.register('f')?;
                let operands = [self.operand('f')?, self.operand('f')?, self.operand('p')?];
                Action::Select { to, operands }
            }
            "ld.f64" | "ld.shared.f64" | "ld.global.f64" | "ld.global.nc.f64"
            | "ld.global.nc.u32" => {
                let (kind, size) = if opcode.ends_with("f64") { ('f', 8) } else { ('w', 4) };
                let (to, from) = self.load(kind, 'u')?;
                Action::Load { to, from, size, space: space(opcode) }
            }
            "st.f64" | "st.shared.f64" | "st.global.f64" => Action::Store {
                to: self.address('u')?,
                from: self.operand('f')?,
                space: space(opcode),
            },
            _ => {
                let (kinds, function) = arithmetic::meaning(opcode)
                    .ok_or_else(|| format!("unknown instruction `{opcode}`"))?;
                let mut kinds = kinds.chars();
                let to = self.register(kinds.next().expect("there is a result"))?;
                let mut operands = [Value::Number(0); 3];
                for (operand, kind) in operands.iter_mut().zip(kinds) {
                    *operand = self.operand(kind)?;
                }
                Action::Compute { to, function, operands }
            }
        };
        self.expect(";").map(|()| action)
    }
}
