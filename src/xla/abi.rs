//! The part of XLA's C interface that we use (`xla/ffi/api/c_api.h`).
//!
//! Structs only grow at their ends, so each is declared up to the last field that we read.

use std::ffi::{c_char, c_int, c_void};
use std::mem::offset_of;

use crate::error::{Result, require};

/// XLA accepts its own version and older ones. Every jaxlib from 0.9.0 accepts this one.
pub const API_VERSION: (c_int, c_int) = (0, 2);

pub const EXTENSION_METADATA: c_int = 1;
pub const STAGE_EXECUTE: c_int = 3;
pub const OPERAND_BUFFER: c_int = 1;
pub const ATTRIBUTE_SCALAR: c_int = 3;
pub const ATTRIBUTE_STRING: c_int = 4;
pub const DTYPE_S64: c_int = 5;
pub const DTYPE_F64: c_int = 12;
pub const INVALID_ARGUMENT: c_int = 3;
pub const RESOURCE_EXHAUSTED: c_int = 8;
pub const INTERNAL: c_int = 13;

/// A struct that XLA fills, and whose size it states.
pub trait Growing: Sized {
    /// Where our last field ends.
    const END: usize = size_of::<Self>();

    fn check(struct_size: usize) -> Result<()> {
        require!(
            struct_size >= Self::END,
            "jaxlib",
            "passes {struct_size} bytes as {}, which needs {}. Upgrade skillmodels-rs and jaxlib",
            std::any::type_name::<Self>(),
            Self::END
        );
        Ok(())
    }
}

impl Growing for Api {}
impl Growing for Attributes {}
impl Growing for Buffer {}
impl Growing for CallFrame {}
impl Growing for Operands {}
impl Growing for Metadata {
    const END: usize = offset_of!(Self, traits) + size_of::<u32>();
}

/// How every struct starts.
#[repr(C)]
pub struct Header {
    pub struct_size: usize,
    pub extension: *mut Extension,
}

impl Header {
    pub fn of<T>() -> Self {
        Self { struct_size: size_of::<T>(), extension: std::ptr::null_mut() }
    }
}

#[repr(C)]
pub struct Extension {
    pub struct_size: usize,
    pub kind: c_int,
    pub next: *mut Extension,
}

#[repr(C)]
pub struct MetadataExtension {
    pub base: Extension,
    pub metadata: *mut Metadata,
}

#[repr(C)]
pub struct Metadata {
    pub struct_size: usize,
    pub version: Version,
    pub traits: u32,
}

#[repr(C)]
pub struct Version {
    pub header: Header,
    pub major: c_int,
    pub minor: c_int,
}

#[repr(C)]
pub struct ErrorArgs {
    pub header: Header,
    pub message: *const c_char,
    pub code: c_int,
}

#[repr(C)]
pub struct StreamArgs {
    pub header: Header,
    pub context: *mut c_void,
    pub stream: *mut c_void,
}

#[repr(C)]
pub struct Api {
    pub header: Header,
    pub version: Version,
    pub internal: *const c_void,
    pub create_error: unsafe extern "C" fn(*mut ErrorArgs) -> *mut c_void,
    pub unused: [*const c_void; 3],
    pub get_stream: unsafe extern "C" fn(*mut StreamArgs) -> *mut c_void,
}

#[repr(C)]
pub struct Buffer {
    pub header: Header,
    pub dtype: c_int,
    pub data: *mut c_void,
    pub rank: i64,
    pub dims: *const i64,
}

#[repr(C)]
pub struct Operands {
    pub header: Header,
    pub count: i64,
    pub kinds: *const c_int,
    pub items: *const *const Buffer,
}

#[repr(C)]
pub struct Bytes {
    pub data: *const u8,
    pub len: usize,
}

#[repr(C)]
pub struct Scalar {
    pub dtype: c_int,
    pub value: *const c_void,
}

/// Sorted by name.
#[repr(C)]
pub struct Attributes {
    pub header: Header,
    pub count: i64,
    pub kinds: *const c_int,
    pub names: *const *const Bytes,
    pub items: *const *const c_void,
}

#[repr(C)]
pub struct CallFrame {
    pub header: Header,
    pub api: *const Api,
    pub context: *mut c_void,
    pub stage: c_int,
    pub arguments: Operands,
    pub results: Operands,
    pub attributes: Attributes,
}

/// Expressions of C, and what they must give with jaxlib's header. A test compiles them.
pub fn assumptions() -> Vec<(String, usize)> {
    let mut all = Vec::new();
    macro_rules! fields {
        ($ours:ty = $theirs:literal: $($($field:ident).+ = $name:literal),+) => {$(
            all.push((format!("offsetof(XLA_FFI_{}, {})", $theirs, $name), offset_of!($ours, $($field).+)));
        )+};
    }
    fields!(CallFrame = "CallFrame": header.extension = "extension_start", api = "api",
        context = "ctx", stage = "stage", arguments = "args", results = "rets", attributes = "attrs");
    fields!(Operands = "Args": count = "size", kinds = "types", items = "args");
    fields!(Operands = "Rets": count = "size", kinds = "types", items = "rets");
    fields!(Attributes = "Attrs": count = "size", kinds = "types", names = "names", items = "attrs");
    fields!(Buffer = "Buffer": dtype = "dtype", data = "data", rank = "rank", dims = "dims");
    fields!(Bytes = "ByteSpan": data = "ptr", len = "len");
    fields!(Scalar = "Scalar": dtype = "dtype", value = "value");
    fields!(Api = "Api": create_error = "XLA_FFI_Error_Create", get_stream = "XLA_FFI_Stream_Get");
    fields!(ErrorArgs = "Error_Create_Args": message = "message", code = "errc");
    fields!(StreamArgs = "Stream_Get_Args": context = "ctx", stream = "stream");
    fields!(Metadata = "Metadata": version.major = "api_version.major_version",
        version.minor = "api_version.minor_version", traits = "traits");
    fields!(MetadataExtension = "Metadata_Extension": base.kind = "extension_base.type",
        metadata = "metadata");
    let constants = [
        ("Extension_Metadata", EXTENSION_METADATA),
        ("ExecutionStage_EXECUTE", STAGE_EXECUTE),
        ("ArgType_BUFFER", OPERAND_BUFFER),
        ("RetType_BUFFER", OPERAND_BUFFER),
        ("AttrType_SCALAR", ATTRIBUTE_SCALAR),
        ("AttrType_STRING", ATTRIBUTE_STRING),
        ("DataType_S64", DTYPE_S64),
        ("DataType_F64", DTYPE_F64),
        ("Error_Code_INVALID_ARGUMENT", INVALID_ARGUMENT),
        ("Error_Code_RESOURCE_EXHAUSTED", RESOURCE_EXHAUSTED),
        ("Error_Code_INTERNAL", INTERNAL),
    ];
    all.extend(constants.map(|(name, value)| (format!("XLA_FFI_{name}"), value as usize)));
    all
}
