/*
 * Authenticated encryption for one-way links, which cannot run a TLS handshake. Each frame after
 * the PREFACE travels as one ENCRYPTED frame, a record. vpipe-wire(5) has the format.
 */
#pragma once

#include "base/aead.h"
#include "link/frame.h"

/* Zero-initialized, it is inactive and may be cleared. */
struct frame_cipher {
	uint64_t next_record; /* the number after that of the last record encrypted or decrypted */

	/* Private. */
	struct key stream_key;
	struct aead aead;
	uint64_t epoch; /* that `aead` is keyed for */
};

/*
 * Activates `cipher` for the stream that starts with `preface`. The stream key depends on every
 * byte of that frame, salt included, so no record of another stream authenticates.
 */
void frame_cipher_init(struct frame_cipher *cipher, const struct key *key,
		       const struct frame *preface);

/* Erases the keys, and leaves `cipher` inactive. */
void frame_cipher_clear(struct frame_cipher *cipher);

bool frame_cipher_is_active(const struct frame_cipher *cipher);

/*
 * Returns the next record, which contains the frame with `header` and the payload `fields` followed
 * by `body`. The caller sets the record's payload checksum, and releases its payload.
 */
[[nodiscard]] struct frame frame_cipher_encrypt(struct frame_cipher *cipher,
						const struct frame_header *header,
						const struct writer *fields,
						const struct slice *body);

/*
 * Replaces the record in `frame` by the frame that it contains, without a payload checksum. Returns
 * false, and changes neither argument's visible state, unless the record is authentic. It accepts
 * records in any order: the caller first compares `frame->header.offset` with `next_record`.
 */
[[nodiscard]] bool frame_cipher_decrypt(struct frame_cipher *cipher, struct frame *frame);
