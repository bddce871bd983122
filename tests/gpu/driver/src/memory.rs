//! Device memory that knows what was written, and which threads of a launch touched it.

use crate::Result;

/// Who has read or written a cell in the current launch.
#[derive(Clone, Copy, Default, PartialEq)]
enum Use {
    #[default]
    Nobody,
    Read(u32),
    /// Read by several threads, or through the cache that never sees a write.
    ReadOnly,
    Written(u32),
}

#[derive(Clone, Copy, Default)]
struct Cell {
    value: Option<u64>,
    launch: u32,
    used: Use,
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

    fn cell(&mut self, address: u64, size: u64, to_write: bool) -> Result<&mut Cell> {
        let outside = || format!("{address:#x} is outside all allocations");
        let after = self.allocations.partition_point(|allocation| allocation.start <= address);
        let allocation = &mut self.allocations[after.checked_sub(1).ok_or_else(outside)?];
        let offset = address - allocation.start;
        let cell = allocation.cells.get_mut((offset >> allocation.size.ilog2()) as usize);
        let cell = cell.ok_or_else(outside)?;
        if size != allocation.size || offset & (size - 1) != 0 {
            return Err(format!("{address:#x} is misaligned"));
        }
        if to_write && !allocation.is_writable {
            return Err(format!("{address:#x} is part of an input"));
        }
        if cell.launch != self.launch {
            (cell.launch, cell.used) = (self.launch, Use::Nobody);
        }
        Ok(cell)
    }

    pub fn read(&mut self, thread: u32, address: u64, size: u64, coherent: bool) -> Result<u64> {
        let cell = self.cell(address, size, false)?;
        cell.used = match cell.used {
            Use::Written(writer) if writer == thread && coherent => cell.used,
            Use::Written(_) => return Err(format!("a read of {address:#x} races with a write")),
            Use::Nobody if coherent => Use::Read(thread),
            Use::Read(reader) if reader == thread && coherent => cell.used,
            _ => Use::ReadOnly,
        };
        cell.value.ok_or_else(|| format!("{address:#x} is uninitialised"))
    }

    pub fn write(&mut self, thread: u32, address: u64, value: u64) -> Result<()> {
        let cell = self.cell(address, 8, true)?;
        if ![Use::Nobody, Use::Read(thread), Use::Written(thread)].contains(&cell.used) {
            return Err(format!("a write to {address:#x} races with another access"));
        }
        (cell.value, cell.used) = (Some(value), Use::Written(thread));
        Ok(())
    }
}
