"""The words that pages use for the messages whose usual words give advice for a terminal."""

from reservations.messages.notices import NoticeMessage
from reservations.messages.quotas import QuotaMessage
from reservations.messages.tasks import TaskMessage

_WORDS_BY_MESSAGE = {
    TaskMessage.ASK_FOR_MINUTES: "On its page, you can extend it by the {minutes:count minute} that it needs.",
    TaskMessage.OUT_OF_MEMORY: "It ran out of memory. It had {memory_mib:mib}: run it again with more.",
    TaskMessage.OUT_OF_MEMORY_AT_PEAK: (
        "It ran out of memory, at a peak of {peak_mib:mib}. It had {memory_mib:mib}: run it again with more."
    ),
    TaskMessage.SHARE_EXCEEDED: (
        "It used more than its share of the GPU's memory, {share_mib:mib}. Run it again with a larger share."
    ),
    TaskMessage.TRIAL_OFFERED: (
        "A trial can measure its run time: tick “Only try it now, for one minute” under More options."
    ),
    TaskMessage.TRIAL_HAD_NO_PACE: (
        "Its run time was not measured, because its output did not show how fast it gets through all of its work. "
        "It needs lines such as “Epoch 3/10” or “step 120/5000” in its first minute."
    ),
    NoticeMessage.AT_EXTENDABLE_TIME_LIMIT: "That is its time limit. You can extend it on its page.",
    QuotaMessage.LIFTS_BY_DELETING: "That lifts as you delete the files of your tasks, or your data sets.",
    QuotaMessage.LIFTS_BY_DELETING_OR_EXPIRY: (
        "That lifts as you delete the files of your tasks or your data sets, or as tasks' files expire, from "
        "{expiry:time}."
    ),
}
PAGE_WORDS = {message.code: words for message, words in _WORDS_BY_MESSAGE.items()}
