"""The methods, one to a file. Every module here is imported, and its registered classes are enrolled."""

# A shipped file's revision changes only when its results do. Any other method is known by its code.
REVISIONS = dict.fromkeys(
    (
        *("common", "deep", "zeroshot", "coop", "cocoop", "kgcoop", "prograd", "tcp"),
        *("maple", "promptsrc", "mma", "mmrl", "evoprompt", "mmtp", "mmtp_tasks"),
        *("evopromptplus", "discriminant", "schedules", "plot", "plotpp", "lasp", "provp", "metaprompt", "proda"),
        *("mmrlpp", "cliplora", "twostage", "skiptuning", "linearprobe", "tipadapter"),
    ),
    1,
)
