"""Telling a refused certificate from a server that is down: HTTP libraries report both alike."""

import ssl


def certificate_error(error: BaseException | None) -> str | None:
    """The reason and the remedy, if a certificate is what lies behind this error."""
    while error is not None:
        # aiohttp wraps it in a subclass that lacks the reason.
        if isinstance(error, ssl.SSLCertVerificationError) and hasattr(error, "verify_message"):
            return (
                f"Its certificate was refused ({error.verify_message.rstrip('.')}): mend it, or, "
                "for a private authority, set SSL_CERT_FILE to a bundle that includes it."
            )
        error = error.__cause__ or error.__context__
    return None
