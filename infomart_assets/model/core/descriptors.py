"""TECHNICAL_DESCRIPTOR: every role with every outcome. A key is role key + outcome key.

Keys derive from indices in these lists, so the lists are append-only.
"""

import polars as pl

UNSPECIFIED = "Unspecified"
_ROLES = (
    ("Unknown", UNSPECIFIED),
    ("Received", UNSPECIFIED),
    ("Initiated", UNSPECIFIED),
    ("RoutedTo", UNSPECIFIED),
    ("DivertedTo", UNSPECIFIED),
    ("RedirectedTo", UNSPECIFIED),
    ("ReceivedTransfer", UNSPECIFIED),
    ("InitiatedConsult", UNSPECIFIED),
    ("ReceivedConsult", UNSPECIFIED),
    ("InConference", "ConferenceJoined"),
    ("Puller", UNSPECIFIED),
    ("ReceivedRequest", UNSPECIFIED),
)
_OUTCOMES = (
    ("None", UNSPECIFIED),
    ("Completed", UNSPECIFIED),
    ("Transferred", UNSPECIFIED),
    ("Conferenced", UNSPECIFIED),
    ("Abandoned", UNSPECIFIED),
    ("DestinationBusy", UNSPECIFIED),
    ("OutboundStopped", UNSPECIFIED),
    ("AbnormalStop", UNSPECIFIED),
    ("Incomplete", UNSPECIFIED),
    ("Pulled", UNSPECIFIED),
    ("Routed", UNSPECIFIED),
    ("Deferred", "CallbackAccepted"),
    ("CustomerAbandoned", UNSPECIFIED),
    ("CustomerAbandoned", "AbandonedWhileQueued"),
    ("CustomerAbandoned", "AbandonedWhileRinging"),
    ("CustomerAbandoned", "AbandonedFromHold"),
    ("Redirected", UNSPECIFIED),
    ("Redirected", "RouteOnNoAnswer"),
    ("Redirected", "Rejected"),
    ("Redirected", "Revoked"),
    ("Diverted", UNSPECIFIED),
    ("Diverted", "AnsweredByAgent"),
    ("Diverted", "AnsweredByOther"),
    ("Diverted", "AbandonedWhileRinging"),
    ("Diverted", "Redirected"),
    ("Diverted", "RouteOnNoAnswer"),
    ("Diverted", "Rejected"),
    ("Diverted", "Revoked"),
    ("Diverted", "RoutedToOther"),
    ("Cleared", UNSPECIFIED),
    ("Cleared", "RoutedFromAnotherVQ"),
    ("Cleared", "DefaultRoutedByStrategy"),
    ("Cleared", "DefaultRoutedBySwitch"),
    ("Cleared", "TargetsCleared"),
    ("Cleared", "StuckCall"),
)
_KEYS_PER_ROLE = 100


def encode_role(name: str, reason: str = UNSPECIFIED) -> int:
    return _ROLES.index((name, reason)) * _KEYS_PER_ROLE


def encode_outcome(result: str, reason: str = UNSPECIFIED) -> int:
    return _OUTCOMES.index((result, reason))


def build_rows() -> pl.DataFrame:
    return pl.DataFrame(
        [
            (encode_role(*role) + encode_outcome(*outcome), *role, *outcome)
            for role in _ROLES
            for outcome in _OUTCOMES
        ],
        [
            "TECHNICAL_DESCRIPTOR_KEY",
            "RESOURCE_ROLE",
            "ROLE_REASON",
            "TECHNICAL_RESULT",
            "RESULT_REASON",
        ],
        orient="row",
    )
