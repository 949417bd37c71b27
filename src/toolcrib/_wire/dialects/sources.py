"""What each source's failures mean. Toolbox passes on only a driver's text, so they are told apart by their wording.

A wording must match from the first character, where a driver writes and a user can't. One that is not here says
nothing of what happened.
"""

import re
from enum import Enum, auto


class Meaning(Enum):
    REJECTED = auto()  # The database, or Toolbox before it, refused the request. A model may be able to correct it.
    UNREACHED = auto()  # The request never got to the database.
    EMPTY = auto()  # It worked, and found nothing.
    LOST = auto()  # The connection broke. A read is worth another try.
    UNKNOWN = auto()


_STEP = r"(?:unable to execute query: |errors encountered during row iteration: )"
_REDIS = r"error from executing command at index \d+: "
_REFUSED = r"dial tcp(?: \S+)?: (?:connect: |lookup |i/o timeout)"
_BROKEN = r"(?:(?:unexpected )?EOF|conn closed|(?:driver: )?bad connection|invalid connection|(?:read|write) tcp .*)$"
_URL = r'"(?:[^"\\]|\\.)*"'

# The first that matches counts.
_WORDINGS = {
    "Toolbox": {
        r"provided parameters were invalid: |unable to extract (?:template|standard) params": Meaning.REJECTED,
        r"error populating |unable to unmarshal |error replacing commands' parameters": Meaning.REJECTED,
        rf"{_STEP}{_REFUSED}": Meaning.UNREACHED,
        rf"{_STEP}{_BROKEN}": Meaning.LOST,
    },
    "PostgreSQL": {
        rf"{_STEP}failed to connect to ": Meaning.UNREACHED,
        rf"{_STEP}(?:ERROR|FATAL): .* \(SQLSTATE (?:08...|57P0.)\)$": Meaning.LOST,
        rf"{_STEP}ERROR: .* \(SQLSTATE (?!40003|58|XX).....\)$": Meaning.REJECTED,
        rf"{_STEP}(?:failed to encode args|expected \d+ arguments)": Meaning.REJECTED,
    },
    "MariaDB and MySQL": {
        rf"{_STEP}Error (?:1040|1044|1045|1129|1130|1203|1698)\b": Meaning.UNREACHED,
        rf"{_STEP}Error \d+ \((?:08...|70100)\): ": Meaning.LOST,
        rf"{_STEP}Error (?!118[01] )\d+ \(.....\): ": Meaning.REJECTED,  # 1180 and 1181 come in mid-commit.
    },
    "SQLite": {
        rf"{_STEP}(?:constraint failed|SQL logic error|datatype mismatch|database is locked"
        r"|attempt to write a readonly database|string or blob too big)\b": Meaning.REJECTED,
    },
    # Its driver repeats a command whose answer is lost, so even a refused connection may follow a write.
    "Redis": {
        rf"{_REDIS}redis: nil$": Meaning.EMPTY,
        rf"{_REDIS}(?:NOAUTH|WRONGPASS|NOPERM|LOADING) ": Meaning.UNREACHED,
        rf"{_REDIS}(?:WRONGTYPE|OOM|ERR|READONLY|MISCONF|NOSCRIPT|BUSYKEY) (?!.* script: )": Meaning.REJECTED,
        rf"{_REDIS}{_BROKEN}": Meaning.LOST,
    },
    # A broken connection is not LOST here, since Toolbox marks even an aggregate with `$merge` as read-only.
    "MongoDB": {
        r"mongo: no documents in result$|no document found$": Meaning.EMPTY,
        r"server selection error: |connection\(\) error occurred during connection handshake: ": Meaning.UNREACHED,
        r"write exception: write errors: |invalid JSON input": Meaning.REJECTED,
        r"\((?:BadValue|FailedToParse|TypeMismatch|Unauthorized)\) ": Meaning.REJECTED,
    },
    # SQL Server, Oracle, Spanner and BigQuery have not been run, so only their plainest refusals are here.
    "SQL Server": {
        rf"{_STEP}mssql: (?:Violation of |Cannot insert |The \w+ statement conflicted |Conversion failed "
        r"|Incorrect syntax |Invalid (?:column|object) name |String or binary data would )": Meaning.REJECTED,
    },
    "Oracle": {
        r"unable to execute [\w ]+: ORA-(?:00001|009\d\d|01400|01722|0229[012]|12899): ": Meaning.REJECTED,
    },
    "Spanner": {
        r"unable to execute client: (?:unable to parse row: )?"
        r'spanner: code = "(?:AlreadyExists|InvalidArgument|OutOfRange)"': Meaning.REJECTED,
    },
    "BigQuery": {rf"{_STEP}googleapi: Error 400: ": Meaning.REJECTED},
    "HTTP": {
        r"unexpected status code: (?!408|499)4\d\d\b": Meaning.REJECTED,
        # Go repeats a GET by itself, and makes one of a redirected POST.
        rf"error making HTTP request: (?:Post|Put|Patch|Delete) {_URL}: {_REFUSED}": Meaning.UNREACHED,
        rf"error making HTTP request: \w+ {_URL}: {_BROKEN}": Meaning.LOST,
    },
}

# The last two come with HTTP 500, whenever a driver's text has "status 403" or the like anywhere in it.
PREFIX = r"(?:error processing (?:GCP )?request|failed to access (?:GCP )?resource|rate limited - too many requests): "
NO_ROWS = {"null", "[]", '"The query returned 0 rows."', '"Query executed successfully and returned no content."'}

_LOGIN = re.compile(r"'[^']*'@'[^']*'")
_ADDRESS = re.compile(
    r"://|\b\d+(?:\.\d+){3}\b|[\w\]]:\d{2,5}\b|\b(?:dial|tcp|lookup|login|user|password|authenticat\w+)\b",
    re.IGNORECASE,
)


def meaning(text: str) -> Meaning:
    text = re.sub(f"^{PREFIX}", "", text, count=1)
    for wordings in _WORDINGS.values():
        for wording, meant in wordings.items():
            if re.match(wording, text, re.DOTALL):
                return meant
    return Meaning.UNKNOWN


def for_model(text: str, meant: Meaning) -> str | None:
    """Return a failure's text, unless it may tell where the database is or who logs in to it."""
    if meant is Meaning.REJECTED:
        return _LOGIN.sub("(the tool's login)", text)
    return None if meant is Meaning.UNREACHED or _ADDRESS.search(text) else text
