"""One transport for each destination scheme that is not a chat platform.

Saving a schedule imports these modules, so they import HTTP clients and SDKs lazily.
"""

from rota.delivery.transport import Transport
from rota.delivery.transports.apprise import AppriseTransport
from rota.delivery.transports.webhook import WebhookTransport
from rota.domain.destinations import Destination

TRANSPORT_CLASSES: dict[str, type[Transport]] = {
    "webhook": WebhookTransport,
    "apprise": AppriseTransport,
}


def validate_destination(destination: Destination) -> None:
    """Raise BadInput if the transport for `destination` rejects it."""
    if transport_class := TRANSPORT_CLASSES.get(destination.scheme):
        transport_class.validate_destination(destination)
