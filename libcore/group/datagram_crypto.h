/* Authenticated encryption of datagrams: AES-256-GCM, with a key derived for each tag and salt. */
#pragma once

#include "base/aead.h"
#include "group/datagram.h"
#include "group/replay_window.h"

/* Writes the envelopes of the datagrams of one tag, encrypted or not. */
struct encryptor {
	struct datagram_header next_header;
	struct aead aead;
};

/* `key` is nullptr for no encryption. `tag` and `salt` must be random; 48 bits of each are used. */
void encryptor_init(struct encryptor *encryptor, const struct key *key, uint64_t tag,
		    uint64_t salt);
void encryptor_clear(struct encryptor *encryptor);

/* `writer` must start empty. The caller writes the body between these two calls. */
void encryptor_begin_datagram(struct encryptor *encryptor, struct writer *writer,
			      enum datagram_type type);
void encryptor_end_datagram(struct encryptor *encryptor, struct writer *writer);

/* Decrypts the datagrams of one tag and salt. */
struct decryptor {
	struct aead aead;
	struct replay_window replay_window; /* of `nonce_counter` */
};

enum decrypt_result {
	DECRYPT_OK,
	DECRYPT_REPLAYED,    /* authentic and decrypted, but rejected by the replay window */
	DECRYPT_AUTH_FAILED, /* forged, corrupt, or encrypted with another key */
};

/* Derives the key for the tag and salt of `header`. */
void decryptor_init(struct decryptor *decryptor, const struct key *key,
		    const struct datagram_header *header);

/* Also accepts a zeroed decryptor. */
void decryptor_clear(struct decryptor *decryptor);

/* datagram_decode_envelope() must have accepted `data`. Points `body` into `plaintext`. */
[[nodiscard]] enum decrypt_result decryptor_decrypt_datagram(struct decryptor *decryptor,
							     const struct datagram_header *header,
							     const uint8_t *data, size_t size,
							     uint8_t plaintext[MAX_DATAGRAM_SIZE],
							     struct reader *body);

/* A cache of decryptors for all tags under one key, for passive observers such as the dissector. */
struct keyring;

/* Copies `key`. */
struct keyring *keyring_create(const struct key *key);

/* Accepts nullptr. */
void keyring_destroy(struct keyring *keyring);

/*
 * As decryptor_decrypt_datagram(), but accepts replays, and returns whether authentication
 * succeeded. `body` is valid until the next call.
 */
[[nodiscard]] bool keyring_decrypt_datagram(struct keyring *keyring,
					    const struct datagram_header *header,
					    const uint8_t *data, size_t size, struct reader *body);
