#include "net/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <string.h>

#include "base/memory.h"
#include "base/units.h"

constexpr size_t BUFFER_SIZE = 288 * KIB; /* holds a large frame, for one system call */
constexpr size_t RECORD_OVERHEAD = 32;
constexpr size_t MAX_IOVECS = 16;

/* RFC 8446 limits the data under one key, and OpenSSL does not enforce that. */
constexpr size_t KEY_UPDATE_INTERVAL_BYTES = 256 * MIB;

static const unsigned char constant_identity[] = "vpipe 1";
static const unsigned char cipher_suite_id[] = { 0x13, 0x01 };
static const char cipher_suite_name[] = "TLS_AES_128_GCM_SHA256";

struct tls_context {
	SSL_CTX *ssl;
	const struct key *key;
	struct authorized_keys *authorized_keys;
};

struct tls {
	const struct tls_context *context;
	SSL *ssl;
	BIO *network_bio;
	enum tls_role role;
	struct key identity;         /* of a TLS_IDENTIFYING_CLIENT */
	struct principal *principal; /* of the latest identity that was looked up */
	const char *lookup_error;    /* why that lookup failed; or nullptr */
	size_t bytes_since_key_update;
};

static SSL_SESSION *create_session(SSL *ssl, const struct key *key)
{
	SSL_SESSION *session = memory_check_allocation(SSL_SESSION_new());
	struct key psk = key_derive(key, "vpipe link", nullptr, 0);

	SSL_SESSION_set1_master_key(session, psk.bytes, KEY_SIZE);
	SSL_SESSION_set_cipher(session, SSL_CIPHER_find(ssl, cipher_suite_id));
	SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION);
	explicit_bzero(&psk, sizeof(psk));
	return session;
}

/* The digest needs no check, since there is only one cipher suite. */
static int use_session(SSL *ssl, const EVP_MD *, const unsigned char **id, size_t *id_size,
		       SSL_SESSION **session)
{
	struct tls *tls = SSL_get_app_data(ssl);

	if (tls->role == TLS_IDENTIFYING_CLIENT) {
		tls->identity = authorized_keys_derive_identity(tls->context->key);
		*id = tls->identity.bytes;
		*id_size = KEY_SIZE;
	} else {
		*id = constant_identity;
		*id_size = sizeof(constant_identity) - 1;
	}
	*session = create_session(ssl, tls->context->key);
	return 1;
}

static bool is_constant_identity(const unsigned char *id, size_t id_size)
{
	return id_size == sizeof(constant_identity) - 1 &&
	       memcmp(id, constant_identity, id_size) == 0;
}

/* OpenSSL verifies the key of the latest lookup, so each lookup replaces the principal. */
static const struct key *select_authorized_key(struct tls *tls, const unsigned char *id,
					       size_t id_size)
{
	const struct authorized_key *match =
		authorized_keys_find_key(tls->context->authorized_keys, id, id_size);

	principal_release(tls->principal);
	tls->principal = match ? principal_retain(match->principal) : nullptr;
	if (match)
		return &match->key;
	tls->lookup_error = is_constant_identity(id, id_size)
				    ? "peer is version 0.1.0, which is too old for "
				      "--authorized-keys (upgrade it)"
				    : "the key of the peer is not in --authorized-keys";
	return nullptr;
}

/* A result of 0 fails the handshake. */
static int find_session(SSL *ssl, const unsigned char *id, size_t id_size, SSL_SESSION **session)
{
	struct tls *tls = SSL_get_app_data(ssl);
	const struct key *key = nullptr;

	if (tls->role == TLS_AUTHORIZING_SERVER)
		key = select_authorized_key(tls, id, id_size);
	else if (is_constant_identity(id, id_size))
		key = tls->context->key;
	*session = key ? create_session(ssl, key) : nullptr;
	return key != nullptr;
}

struct tls_context *tls_context_create(const struct key *key,
				       struct authorized_keys *authorized_keys)
{
	struct tls_context *context = NEW(struct tls_context);
	SSL_CTX *ssl = memory_check_allocation(SSL_CTX_new(TLS_method()));

	*context = (struct tls_context){ ssl, key, authorized_keys };
	SSL_CTX_set_min_proto_version(ssl, TLS1_3_VERSION);
	SSL_CTX_set_ciphersuites(ssl, cipher_suite_name);
	SSL_CTX_set1_groups_list(ssl, "X25519");
	SSL_CTX_set_num_tickets(ssl, 0);
	SSL_CTX_clear_options(ssl, SSL_OP_ENABLE_MIDDLEBOX_COMPAT | SSL_OP_ALLOW_NO_DHE_KEX);
	SSL_CTX_set_psk_use_session_callback(ssl, use_session);
	SSL_CTX_set_psk_find_session_callback(ssl, find_session);
	return context;
}

void tls_context_destroy(struct tls_context *context)
{
	if (!context)
		return;
	SSL_CTX_free(context->ssl);
	free(context);
}

struct tls *tls_create(struct tls_context *context, enum tls_role role)
{
	struct tls *tls = NEW(struct tls);
	BIO *internal_bio = nullptr;

	tls->context = context;
	tls->role = role;
	tls->ssl = memory_check_allocation(SSL_new(context->ssl));
	SSL_set_app_data(tls->ssl, tls);
	BIO_new_bio_pair(&internal_bio, BUFFER_SIZE, &tls->network_bio, BUFFER_SIZE);
	SSL_set_bio(tls->ssl, memory_check_allocation(internal_bio), internal_bio);
	if (role == TLS_CLIENT || role == TLS_IDENTIFYING_CLIENT)
		SSL_set_connect_state(tls->ssl);
	else
		SSL_set_accept_state(tls->ssl);
	return tls;
}

void tls_destroy(struct tls *tls)
{
	if (!tls)
		return;
	SSL_free(tls->ssl);
	BIO_free(tls->network_bio);
	principal_release(tls->principal);
	free(tls);
}

struct iovec tls_get_input_space(struct tls *tls)
{
	char *space = nullptr;
	int size = BIO_nwrite0(tls->network_bio, &space);

	return (struct iovec){ space, (size_t)MAX(size, 0) };
}

void tls_commit_input(struct tls *tls, size_t size)
{
	BIO_nwrite(tls->network_bio, &(char *){ nullptr }, (int)size);
}

struct iovec tls_peek_output(struct tls *tls)
{
	char *records = nullptr;
	int size = BIO_nread0(tls->network_bio, &records);

	return (struct iovec){ records, (size_t)MAX(size, 0) };
}

void tls_consume_output(struct tls *tls, size_t size)
{
	BIO_nread(tls->network_bio, &(char *){ nullptr }, (int)size);
}

size_t tls_get_output_size(const struct tls *tls)
{
	return BIO_ctrl_pending(tls->network_bio);
}

static enum tls_result translate_error(const struct tls *tls, int return_code)
{
	int error = SSL_get_error(tls->ssl, return_code);

	ERR_clear_error();
	return error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE ? TLS_WOULD_BLOCK
									     : TLS_FAILED;
}

enum tls_result tls_do_handshake(struct tls *tls)
{
	int return_code = SSL_do_handshake(tls->ssl);

	if (return_code != 1)
		return translate_error(tls, return_code);
	/* A server that sent a certificate instead has not proved possession of the PSK. */
	return SSL_session_reused(tls->ssl) ? TLS_OK : TLS_FAILED;
}

const char *tls_get_handshake_error(const struct tls *tls)
{
	if (tls->lookup_error)
		return tls->lookup_error;
	if (tls->role == TLS_IDENTIFYING_CLIENT)
		return "peer refused the key (--key): it is not in the peer's --authorized-keys";
	if (tls->role == TLS_AUTHORIZING_SERVER)
		return "peer did not prove that it has a key in --authorized-keys";
	return "the two ends have different keys (--key)";
}

struct principal *tls_get_principal(const struct tls *tls)
{
	return tls->principal;
}

enum tls_result tls_decrypt(struct tls *tls, struct iovec space, size_t *size)
{
	size_t part_size;

	for (; *size < space.iov_len; *size += part_size)
		if (!SSL_read_ex(tls->ssl, (uint8_t *)space.iov_base + *size, space.iov_len - *size,
				 &part_size))
			return translate_error(tls, 0);
	return TLS_OK;
}

size_t tls_encrypt(struct tls *tls, const struct byte_queue *plaintext)
{
	struct iovec vectors[MAX_IOVECS];
	size_t count = byte_queue_get_iovecs(plaintext, 0, SIZE_MAX, vectors, COUNT_OF(vectors));
	size_t total_bytes = 0, part_size;

	/*
	 * Only what certainly fits, together with a KeyUpdate, is passed: OpenSSL requires a write
	 * that would block to be retried with the same bytes.
	 */
	for (size_t i = 0; i < count; i++) {
		size_t free_space = BIO_ctrl_get_write_guarantee(SSL_get_wbio(tls->ssl));
		size_t overhead = (free_space / SSL3_RT_MAX_PLAIN_LENGTH + 2) * RECORD_OVERHEAD;

		if (free_space <= overhead ||
		    !SSL_write_ex(tls->ssl, vectors[i].iov_base,
				  MIN(vectors[i].iov_len, free_space - overhead), &part_size))
			break;
		total_bytes += part_size;
		if (part_size < vectors[i].iov_len)
			break;
	}
	tls->bytes_since_key_update += total_bytes;
	if (tls->bytes_since_key_update >= KEY_UPDATE_INTERVAL_BYTES &&
	    SSL_key_update(tls->ssl, SSL_KEY_UPDATE_NOT_REQUESTED))
		tls->bytes_since_key_update = 0;
	return total_bytes;
}
