#include "dump/parsed_datagram.h"

static enum decode_result decode_fields(struct parsed_datagram *parsed, struct reader *in)
{
	switch (parsed->header.type) {
	case DATAGRAM_PIECE:
		return datagram_decode_symbol(in, &parsed->symbol);
	case DATAGRAM_NOTICE:
		return datagram_decode_notice(in, &parsed->notice);
	default:
		return datagram_decode_feedback(in, &parsed->feedback);
	}
}

static enum datagram_status decode_complete(struct parsed_datagram *parsed,
					    struct captured_bytes bytes, struct keyring *keyring)
{
	struct datagram_header header;
	struct reader body;

	if (datagram_decode_envelope(bytes.data, bytes.size, &header, &body) != DECODE_OK)
		return DATAGRAM_STATUS_CORRUPT;
	if (header.is_encrypted && !keyring)
		return DATAGRAM_STATUS_NEEDS_KEY;
	if (header.is_encrypted &&
	    !keyring_decrypt_datagram(keyring, &header, bytes.data, bytes.size, &body))
		return DATAGRAM_STATUS_WRONG_KEY;
	parsed->body = body;
	if (decode_fields(parsed, &body) != DECODE_OK || !record_validate_all(body))
		return DATAGRAM_STATUS_INVALID;
	parsed->has_fields = true;
	parsed->records = body;
	return DATAGRAM_STATUS_VALID;
}

bool parsed_datagram_decode(struct parsed_datagram *parsed, struct captured_bytes bytes,
			    struct keyring *keyring)
{
	struct reader in = reader_create(bytes.data, bytes.size);

	*parsed = (struct parsed_datagram){ .size = captured_bytes_get_length(&bytes), .body = in };
	if (datagram_decode_header(&in, &parsed->header) != DECODE_OK)
		return false;
	if (bytes.missing_size == 0) {
		parsed->status = decode_complete(parsed, bytes, keyring);
		return true;
	}
	parsed->status = DATAGRAM_STATUS_TRUNCATED;
	parsed->has_fields =
		!parsed->header.is_encrypted && decode_fields(parsed, &in) == DECODE_OK;
	return true;
}
