"""The stand-in refuses the faults that the other tests rely on it to find."""

import ctypes
from ctypes import byref, c_size_t, c_void_p

import pytest
import stand_in

# Two threads, and room for two numbers. %own is the address of a thread's number.
TEMPLATE = """.version 7.0 .target sm_60 .address_size 64
.visible .entry kernel(.param .u64 numbers) .maxntid 2, 1, 1 .minnctapersm 1 {
.reg .pred %p; .reg .u32 %t; .reg .u64 %first, %own, %unset; .reg .f64 %one, %x;
ld.param.u64 %first, [numbers]; mov.u32 %t, %tid.x; mad.wide.u32 %own, %t, 8, %first;
mov.f64 %one, 0d3FF0000000000000;
BODY
}"""
STORE = "st.global.f64 [%own], %one;"


def _run(body, *, in_context=True, stream=0):
    """Whether all calls succeeded."""
    driver = ctypes.CDLL(stand_in.build())
    context, module, function, numbers = (c_void_p() for _ in range(4))
    driver.cuInit(0)
    driver.cuDevicePrimaryCtxRetain(byref(context), 0)
    if in_context:
        driver.cuCtxPushCurrent_v2(context)
    arguments = (c_void_p * 1)(ctypes.addressof(numbers))
    failure = (
        driver.cuMemAlloc_v2(byref(numbers), c_size_t(16))
        or driver.cuModuleLoadData(byref(module), TEMPLATE.replace("BODY", body).encode())
        or driver.cuModuleGetFunction(byref(function), module, b"kernel")
        or driver.cuLaunchKernel(function, 1, 1, 1, 2, 1, 1, 0, c_void_p(stream), arguments, None)
        or driver.cuMemcpyDtoHAsync_v2((ctypes.c_double * 2)(), numbers, c_size_t(16), None)
    )
    if in_context:
        driver.cuCtxPopCurrent_v2(byref(context))
    return not failure


def test_accepts_a_sound_kernel():
    assert _run(STORE + "ld.global.f64 %x, [%own]; bar.sync 0; ld.global.f64 %x, [%first];")


@pytest.mark.parametrize(
    ("body", "options", "reason"),
    [
        ("st.global.f64 [%own+8], %one;", {}, "outside all allocations"),
        ("st.global.f64 [%own+4], %one;", {}, "misaligned"),
        ("ld.global.f64 %x, [%own]; st.global.f64 [%own], %x;", {}, "is uninitialised"),
        ("add.rn.f64 %x, %x, %one; st.global.f64 [%own], %x;", {}, "is uninitialised"),
        ("st.global.f64 [%unset], %one;", {}, "an address or a branch is uninitialised"),
        ("mov.u64 %own, 0; st.shared.f64 [%own], %one;", {}, "outside all allocations"),
        ("setp.eq.u32 %p, %t, 0; @%p bra.uni ON; ON:", {}, "have parted"),
        ("setp.eq.u32 %p, %t, 0; @%p ret; bar.sync 0;", {}, "have parted"),
        ("st.global.f64 [%first], %one;", {}, "races with another access"),
        (STORE + "ld.global.f64 %x, [%first];", {}, "races with a write"),
        (STORE + "ld.global.nc.f64 %x, [%own];", {}, "races with a write"),
        ("add.f64 %x, %one, %one;", {}, "unknown instruction"),
        ("add.u64 %own, %own, %t;", {}, "unknown register"),
        ("bra.uni NOWHERE;", {}, "unknown label"),
        (STORE, {"in_context": False}, "no context is current"),
        (STORE, {"stream": 1}, "another stream"),
    ],
)
def test_refuses(body, options, reason, capfd):
    assert not _run(body, **options)
    assert reason in capfd.readouterr().err
