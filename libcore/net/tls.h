/* TLS 1.3 with a user's key as an external PSK. All I/O is through memory buffers. */
#pragma once

#include "base/byte_queue.h"
#include "net/authorized_keys.h"

/*
 * The state that a program's connections share. An argument that no role below uses may be nullptr,
 * and the others must outlive the context. The destroy functions ignore nullptr.
 */
struct tls_context *tls_context_create(const struct key *key,
				       struct authorized_keys *authorized_keys);
void tls_context_destroy(struct tls_context *context);

enum tls_role {
	TLS_CLIENT,             /* with `key`, under a constant PSK identity */
	TLS_SERVER,             /* its peer */
	TLS_IDENTIFYING_CLIENT, /* with `key`, under the identity of that key */
	TLS_AUTHORIZING_SERVER, /* its peer, with `authorized_keys` */
};

enum tls_result {
	TLS_OK,
	TLS_WOULD_BLOCK, /* needs input, or space for output */
	TLS_FAILED,
};

struct tls *tls_create(struct tls_context *context, enum tls_role role);
void tls_destroy(struct tls *tls);

/* The caller reads records into the returned space, which may be empty, and commits them. */
struct iovec tls_get_input_space(struct tls *tls);
void tls_commit_input(struct tls *tls, size_t size);

/* The caller writes the returned records, which may be empty, and consumes them. */
struct iovec tls_peek_output(struct tls *tls);
void tls_consume_output(struct tls *tls, size_t size);

/* Returns the size of all unconsumed records, of which tls_peek_output() may return a part. */
size_t tls_get_output_size(const struct tls *tls);

/* Returns TLS_OK once both ends have proved possession of the key. */
[[nodiscard]] enum tls_result tls_do_handshake(struct tls *tls);

/* Describes why tls_do_handshake() has returned TLS_FAILED. */
const char *tls_get_handshake_error(const struct tls *tls);

/*
 * Returns the principal of the key that the client of a TLS_AUTHORIZING_SERVER has selected, or
 * nullptr. It is only a claim until tls_do_handshake() has returned TLS_OK.
 */
struct principal *tls_get_principal(const struct tls *tls);

/* Decrypts into `space` from offset `*size`, which it advances. TLS_OK means `space` is full. */
[[nodiscard]] enum tls_result tls_decrypt(struct tls *tls, struct iovec space, size_t *size);

/* Encrypts as much of `plaintext` as fits the output buffer, and returns that byte count. */
size_t tls_encrypt(struct tls *tls, const struct byte_queue *plaintext);
