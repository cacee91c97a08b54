"""What an Xid, the driver's number for a fault, means for lending the GPU.

The classes are the immediate actions of NVIDIA's Xid catalogue, which covers Ampere and later cards:
https://docs.nvidia.com/deploy/xid-errors/analyzing-xid-catalog.html
"""

_IGNORE = {14, 37, 38, 43, 44, 63, 66, 67, 92, 93, 106, 107, 108, 121, 137, 141, 152, 153, 157, 160, 161}
_RESTART_THE_PROGRAM = {8, 11, 13, 25, 31, 32, 39, 40, 41, 60, 68, 69, 70, 71, 72, 75, 76, 77, 80}
_RESTART_THE_PROGRAM |= {82, 83, 84, 85, 86, 88, 89, 94, 139}
_RESTART_THE_PROGRAM |= set(range(96, 106))
_RESTART_THE_PROGRAM |= set(range(126, 136))
# 45 is the clean-up after a program was killed, and 154 names the remedy for another Xid, which is judged itself.
_FOLLOWS_ANOTHER_EVENT = {45, 154}
# The catalogue gives no action for these reports on the circuit that smooths the card's power draw.
_POWER_SMOOTHING = {162, 163, 164, 165}
_HARMLESS_TO_THE_GPU = _IGNORE | _RESTART_THE_PROGRAM | _FOLLOWS_ANOTHER_EVENT | _POWER_SMOOTHING

_RESET_THE_GPU = {46, 48, 62, 64, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158}
_REBOOT_THE_HOST = {79, 151}


def describe_fault(xid: int) -> str:
    """Return why the GPU must not be lent, or an empty string if it may be. An unknown Xid withholds the GPU."""
    if xid in _HARMLESS_TO_THE_GPU:
        return ""
    if xid in _RESET_THE_GPU:
        advice = "Stop the agent, reset the card with nvidia-smi --gpu-reset, and start the agent."
    elif xid in _REBOOT_THE_HOST:
        advice = "Reboot the host."
    else:
        advice = "Look it up in NVIDIA's Xid catalogue, and restart the agent once the card is sound."
    return f"The driver reported Xid {xid}. {advice}"
