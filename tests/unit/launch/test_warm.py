from titancheck.launch.warm import _may_read


def test_a_variable_that_a_native_library_names_acts_at_load(tmp_path):
    (library := tmp_path / "libkernels.so").write_bytes(b"\x7fELF\0MY_KERNEL_MODE\0")
    assert [_may_read(str(library), name) for name in ("MY_KERNEL_MODE", "MY_KERNEL")] == [True, False]
