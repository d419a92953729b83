from titancheck import OverrideDefinitions

SAVE = ["--checkpoint.enable", "--checkpoint.no-last-save-model-only"]
PLANT = ["--experimental.custom_import planted"]


def faulty(name, *runs, **more):
    return OverrideDefinitions(
        runs or [PLANT], name, name, env_vars={"FAULT": name, "DUMP": "{dump}"}, checks=[], **more
    )


def generate_smoke_tests():
    return [
        faulty("hung"),
        faulty("import_error"),
        faulty("killed"),
        faulty("taken_port"),
        faulty("full_disk", [*SAVE, *PLANT]),
        faulty("truncated_checkpoint", SAVE, [*SAVE, *PLANT, "--training.steps 6"]),
        OverrideDefinitions(
            [SAVE, [*SAVE, "--checkpoint.load_step 3", "--training.steps 6"]],
            test_name="missing_checkpoint",
            checks=[],
        ),
    ]
