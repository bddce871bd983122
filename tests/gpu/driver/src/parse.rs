//! Reads PTX text, and refuses all that it does not know.

use std::collections::HashMap;

use crate::Result;
use crate::machine::{self, Action, Address, Entry, Instruction, SPECIAL_REGISTERS, Value};
use crate::memory::Memory;

const PARAMETER_BYTES: usize = 4096;
/// The kind of a parameter, beside those of [`machine::arithmetic`].
const PARAMETER: char = 'P';

/// The entry points by name. The module's arrays go into `memory`.
pub fn module(text: &str, memory: &mut Memory) -> Result<HashMap<String, Entry>> {
    let mut parser = Parser { rest: text, ..Parser::default() };
    parser.expect(".version 7.0 .target sm_60 .address_size 64")?;
    let mut entries = HashMap::new();
    while !parser.rest.trim_start().is_empty() {
        if parser.accept(".global") {
            parser.array(memory)?;
        } else {
            parser.expect(".visible .entry")?;
            entries.insert(parser.token().into(), parser.entry()?);
        }
    }
    Ok(entries)
}

#[derive(Default)]
struct Parser<'a> {
    rest: &'a str,
    arrays: HashMap<&'a str, u64>,
    /// The registers and their kinds, for each open pair of braces.
    scopes: Vec<HashMap<String, (usize, char)>>,
    n_registers: usize,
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
        earlier.map_or(Ok(()), |_| Err("a name is declared twice".into()))
    }

    fn registers(&mut self) -> Result<()> {
        let kind = match self.token() {
            ".pred" => 'p',
            ".u32" => 'w',
            ".u64" => 'u',
            ".f64" => 'f',
            other => return Err(format!("unknown type `{other}`")),
        };
        let declared = self.list(";", |parser| {
            let name = parser.token();
            if !parser.accept("<") {
                return parser.declare(name.into(), kind);
            }
            (0..parser.number()?)
                .try_for_each(|k: u32| parser.declare(format!("{name}{k}"), kind))?;
            parser.expect(">")
        });
        declared.map(drop)
    }

    fn entry(&mut self) -> Result<Entry> {
        (self.scopes, self.n_registers) = (vec![HashMap::new()], 0);
        (self.labels, self.label_lists) = Default::default();
        SPECIAL_REGISTERS.into_iter().try_for_each(|name| self.declare(name.into(), 'w'))?;
        self.expect("(")?;
        let parameters = self.list(") {", |parser| {
            parser.expect(".param .u64")?;
            let name = parser.token();
            parser.declare(name.into(), PARAMETER)
        })?;
        if 8 * parameters.len() > PARAMETER_BYTES {
            return Err("there are too many parameters".into());
        }
        let (mut instructions, mut positions) = (Vec::new(), HashMap::new());
        while !self.scopes.is_empty() {
            match self.token() {
                "{" => self.scopes.push(HashMap::new()),
                "}" => drop(self.scopes.pop()),
                ".reg" => self.registers()?,
                "@" => {
                    let (guard, opcode) = (Some(self.register('p')?), self.token());
                    instructions.push(Instruction { guard, action: self.action(opcode)? });
                }
                word if !self.accept(":") => {
                    instructions.push(Instruction { guard: None, action: self.action(word)? });
                }
                name if self.accept(".branchtargets") => {
                    let labels = self.list(";", |parser| Ok(parser.next_label()))?;
                    self.label_lists.insert(name, labels);
                }
                name => _ = positions.insert(self.label(name), instructions.len()),
            }
        }
        let labels = (0..self.labels.len()).map(|label| positions.get(&label).copied());
        let labels = labels.collect::<Option<_>>().ok_or("unknown label")?;
        let (n_parameters, n_registers) = (parameters.len(), self.n_registers);
        Ok(Entry { n_parameters, n_registers, instructions, labels })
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
            "bra" => Action::Branch { index: Value::Number(0), labels: vec![self.next_label()] },
            "brx.idx" => {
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
            "ld.global.f64" | "ld.global.nc.f64" | "ld.global.nc.u32" => {
                let (kind, size) = if opcode.ends_with("f64") { ('f', 8) } else { ('w', 4) };
                let (to, from) = self.load(kind, 'u')?;
                Action::Load { to, from, size, coherent: !opcode.contains(".nc") }
            }
            "st.global.f64" => Action::Store { to: self.address('u')?, from: self.operand('f')? },
            _ => {
                let (kinds, function) = machine::arithmetic(opcode)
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
