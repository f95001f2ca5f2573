"""Finding codes: detecting GPUs."""

from felloe.findings.code import Code, Subject

SUBJECT = Subject(
    title="Detecting GPUs",
    codes=(
        Code(
            "target-overridden",
            "warning",
            "`HSA_OVERRIDE_GFX_VERSION` is set, so the GPU is served as both targets",
        ),
        Code(
            "gpus-hidden",
            "warning",
            "`ROCR_VISIBLE_DEVICES`, `HIP_VISIBLE_DEVICES`, `CUDA_VISIBLE_DEVICES` or `ZE_AFFINITY_MASK`"
            " is set",
        ),
        Code(
            "node-unreadable",
            "warning",
            "A KFD node was skipped; containers and schedulers hide the GPUs that they have not granted",
        ),
        Code(
            "gpu-order-assumed",
            "warning",
            "GPUs of several kinds are chosen by number, and the driver cannot be asked for CUDA's order",
        ),
        Code("no-device-access", "warning", "This user cannot open `/dev/kfd`"),
        Code("no-driver", "warning", "A card is on the bus, and no compute driver has it"),
        Code("probe-failed", "warning", "A tool failed, or gave no answer in 30 s"),
        Code("gpu-unknown", "warning", "The GPU's target is not known"),
        Code("gpu-unused", "warning", "Another vendor's GPU cannot use the chosen build"),
    ),
)
