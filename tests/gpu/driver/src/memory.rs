//! Device memory that knows what was written, and which threads of a launch touched it.

use crate::Result;

/// The generic address of a block's shared memory. Within its own state space that starts at zero.
pub const SHARED_WINDOW: u64 = 1 << 59;
/// In place of a block or a thread, stands for several.
const SEVERAL: u32 = u32::MAX;

#[derive(Clone, Copy, PartialEq)]
pub enum Space {
    Generic,
    Global,
    /// Global, through the cache that never sees a write.
    ReadOnly,
    Shared,
}

/// A thread, after `epoch` barriers of its block.
#[derive(Clone, Copy, Default)]
pub struct Who {
    pub block: u32,
    pub epoch: u32,
    pub thread: u32,
}

impl Who {
    fn comes_before(self, other: Self) -> bool {
        self.block == other.block && (self.epoch < other.epoch || self.thread == other.thread)
    }
}

#[derive(Clone, Copy, Default)]
struct Cell {
    value: Option<u64>,
    /// The launch in which it was last read or written.
    launch: u32,
    reader: Option<Who>,
    writer: Option<Who>,
}

struct Allocation {
    start: u64,
    /// The bytes in a cell, and in each access.
    size: u64,
    cells: Vec<Cell>,
    is_writable: bool,
}

pub struct Memory {
    /// In the order of their addresses.
    allocations: Vec<Allocation>,
    next: u64,
    launch: u32,
}

impl Memory {
    /// Its own addresses lie above the host's, so the host cannot follow them.
    pub const fn new() -> Self {
        Self { allocations: Vec::new(), next: 1 << 60, launch: 0 }
    }

    /// An address for that many bytes, which is never given again and has no neighbour.
    pub fn reserve(&mut self, bytes: u64) -> u64 {
        let start = self.next;
        self.next += bytes.next_multiple_of(256) + (1 << 32);
        start
    }

    pub fn insert(&mut self, start: u64, size: u64, values: &[Option<u64>], is_writable: bool) {
        let cells = values.iter().map(|&value| Cell { value, ..Cell::default() }).collect();
        let index = self.allocations.partition_point(|other| other.start < start);
        self.allocations.insert(index, Allocation { start, size, cells, is_writable });
    }

    pub fn remove(&mut self, start: u64) -> Result<Vec<Option<u64>>> {
        let index = self.allocations.binary_search_by_key(&start, |allocation| allocation.start);
        let index = index.map_err(|_| format!("{start:#x} is not an allocation"))?;
        Ok(self.allocations.remove(index).cells.iter().map(|cell| cell.value).collect())
    }

    /// Everything before this has finished. A copy counts as a launch of one thread.
    pub fn begin_launch(&mut self) {
        self.launch += 1;
    }

    /// Each block has fresh shared memory.
    pub fn begin_block(&mut self, shared_bytes: u32) {
        self.allocations.retain(|allocation| allocation.start != SHARED_WINDOW);
        self.insert(SHARED_WINDOW, 8, &vec![None; shared_bytes as usize / 8], true);
    }

    fn cell(&mut self, address: u64, size: u64, space: Space, to_write: bool) -> Result<&mut Cell> {
        let address = address.wrapping_add(if space == Space::Shared { SHARED_WINDOW } else { 0 });
        let outside = || format!("{address:#x} is outside all allocations");
        let after = self.allocations.partition_point(|allocation| allocation.start <= address);
        let allocation = &mut self.allocations[after.checked_sub(1).ok_or_else(outside)?];
        let offset = address - allocation.start;
        let cell = allocation.cells.get_mut((offset >> allocation.size.ilog2()) as usize);
        let cell = cell.ok_or_else(outside)?;
        if size != allocation.size || offset & (size - 1) != 0 {
            return Err(format!("{address:#x} is misaligned"));
        }
        if space != Space::Generic
            && (space == Space::Shared) != (allocation.start == SHARED_WINDOW)
        {
            return Err(format!("{address:#x} is in another state space"));
        }
        if to_write && !allocation.is_writable {
            return Err(format!("{address:#x} is part of an input"));
        }
        if cell.launch != self.launch {
            (cell.launch, cell.reader, cell.writer) = (self.launch, None, None);
        }
        Ok(cell)
    }

    pub fn read(
        &mut self, mut who: Who, address: u64, size: u64, space: Space,
    ) -> Result<Option<u64>> {
        let cell = self.cell(address, size, space, false)?;
        if space == Space::ReadOnly {
            who.block = SEVERAL;
        }
        if cell.writer.is_some_and(|writer| !writer.comes_before(who)) {
            return Err(format!("a read of {address:#x} races with a write"));
        }
        cell.reader = Some(match cell.reader {
            Some(other) if other.block != who.block => Who { block: SEVERAL, ..who },
            Some(other) if !other.comes_before(who) => Who { thread: SEVERAL, ..who },
            _ => who,
        });
        Ok(cell.value)
    }

    pub fn write(
        &mut self, who: Who, address: u64, value: Option<u64>, space: Space,
    ) -> Result<()> {
        let cell = self.cell(address, 8, space, true)?;
        if ![cell.reader, cell.writer].iter().flatten().all(|other| other.comes_before(who)) {
            return Err(format!("a write to {address:#x} races with another access"));
        }
        (cell.value, cell.writer) = (value, Some(who));
        Ok(())
    }
}
