/* Decrypts and decodes a captured datagram, with the codecs that groups use. */
#pragma once

#include "dump/packet.h"
#include "group/datagram_crypto.h"
#include "group/record.h"

enum datagram_status {
	DATAGRAM_STATUS_VALID,
	DATAGRAM_STATUS_TRUNCATED, /* by the snap length, so it cannot be verified */
	DATAGRAM_STATUS_CORRUPT,   /* the checksum is wrong */
	DATAGRAM_STATUS_INVALID,   /* the checksum is correct, but a field is invalid */
	DATAGRAM_STATUS_NEEDS_KEY, /* encrypted, and there is no key */
	DATAGRAM_STATUS_WRONG_KEY, /* or it is corrupt or forged */
};

struct parsed_datagram {
	struct datagram_header header;
	enum datagram_status status;
	size_t size;
	bool has_fields; /* the union is set: the datagram is valid, or truncated after that */
	bool is_repair;  /* parity, or a retransmitted symbol */
	union {
		struct symbol symbol;
		struct notice notice;
		struct feedback feedback;
	};
	struct reader records; /* validated; empty unless the datagram is valid */
	struct reader body;    /* or all captured bytes, if the body cannot be verified */
};

/*
 * Returns false if `bytes` do not start with a datagram header. `keyring` may be nullptr. `parsed`
 * points into `bytes` or `keyring`.
 */
[[nodiscard]] bool parsed_datagram_decode(struct parsed_datagram *parsed,
					  struct captured_bytes bytes, struct keyring *keyring);
