from titancheck.worker.variables import acts_at_import


def test_a_variable_that_a_native_library_names_acts_at_import(tmp_path):
    (library := tmp_path / "libkernels.so").write_bytes(b"\x7fELF\0MY_KERNEL_MODE\0")
    found = [acts_at_import(name, (), [str(library)]) for name in ("MY_KERNEL_MODE", "MY_KERNEL")]
    assert found == [True, False]
