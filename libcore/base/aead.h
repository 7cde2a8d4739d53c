/* Authenticated encryption: AES-256-GCM. A nonce must never be reused with one key. */
#pragma once

#include <openssl/types.h>
#include <stddef.h>

#include "base/key.h"

constexpr size_t AEAD_NONCE_SIZE = 12;
constexpr size_t AEAD_MAC_SIZE = 16;

/* A zero-initialized value has no key, and may be passed to aead_clear(). */
struct aead {
	EVP_CIPHER_CTX *cipher;
};

struct aead_message {
	const uint8_t *nonce;
	const uint8_t *aad; /* associated data: authenticated, not encrypted; may be empty */
	size_t aad_size;
	const uint8_t *body;
	size_t body_size;
	const uint8_t *tail; /* continues `body` from another buffer; may be empty */
	size_t tail_size;
};

/* Sets the key to key_derive(`key`, `label`, `salt`, `salt_size`). */
void aead_init(struct aead *aead, const struct key *key, const char *label, const uint8_t *salt,
	       uint32_t salt_size);
void aead_clear(struct aead *aead);

/* Encrypts `body` and `tail` into `out`, which may equal `body`, and stores the tag in `mac`. */
void aead_encrypt(struct aead *aead, const struct aead_message *message, uint8_t *out,
		  uint8_t mac[AEAD_MAC_SIZE]);

/* Decrypts likewise. Returns false, with `out` undefined, if `mac` does not verify. */
[[nodiscard]] bool aead_decrypt(struct aead *aead, const struct aead_message *message, uint8_t *out,
				const uint8_t mac[AEAD_MAC_SIZE]);
