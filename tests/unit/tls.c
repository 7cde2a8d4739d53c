/* A TLS client and server, connected in memory. */
#include "net/tls.h"

#include <string.h>

#include "base/memory.h"
#include "base/units.h"
#include "support/test.h"

constexpr size_t RECORD_SIZE = 16 * KIB;
constexpr size_t RECORD_OVERHEAD = 22;
constexpr size_t KEY_UPDATE_SIZE = RECORD_OVERHEAD + 5;

/* Returns the number of bytes transferred. */
static size_t transfer_records(struct tls *from, struct tls *to)
{
	size_t total_bytes = 0;

	for (struct iovec records; (records = tls_peek_output(from)).iov_len > 0;) {
		struct iovec space = tls_get_input_space(to);
		size_t size = MIN(records.iov_len, space.iov_len);

		memcpy(space.iov_base, records.iov_base, size);
		tls_commit_input(to, size);
		tls_consume_output(from, size);
		total_bytes += size;
	}
	return total_bytes;
}

TEST(long_stream_updates_key_and_still_decrypts)
{
	struct tls_context *context = tls_context_create(&(struct key){ { 1 } }, nullptr);
	struct tls *client = tls_create(context, TLS_CLIENT);
	struct tls *server = tls_create(context, TLS_SERVER);
	static uint8_t sent[RECORD_SIZE] = "text", received[RECORD_SIZE];
	struct byte_queue plaintext;
	size_t record_count = 257 * MIB / RECORD_SIZE, transferred_bytes = 0;

	while (tls_do_handshake(client) != TLS_OK) {
		transfer_records(client, server);
		assert_int_equal(tls_do_handshake(server), TLS_WOULD_BLOCK);
		transfer_records(server, client);
	}
	transfer_records(client, server);
	assert_int_equal(tls_do_handshake(server), TLS_OK);
	byte_queue_init(&plaintext);
	byte_queue_push_slice(&plaintext, slice_copy(sent, sizeof(sent)));
	for (size_t i = 0; i < record_count; i++) {
		size_t size = 0;

		assert_int_equal(tls_encrypt(client, &plaintext), RECORD_SIZE);
		transferred_bytes += transfer_records(client, server);
		assert_int_equal(
			tls_decrypt(server, (struct iovec){ received, RECORD_SIZE }, &size),
			TLS_OK);
	}
	assert_memory_equal(sent, received, RECORD_SIZE);
	assert_int_equal(transferred_bytes,
			 record_count * (RECORD_SIZE + RECORD_OVERHEAD) + KEY_UPDATE_SIZE);
	byte_queue_clear(&plaintext);
	tls_destroy(client);
	tls_destroy(server);
	tls_context_destroy(context);
}

/* Runs a handshake with an authorizing server. Returns its error, or else the client's name. */
static char *authenticate_client(const struct key *key, enum tls_role client_role)
{
	char text[] =
		"web1 0100000000000000000000000000000000000000000000000000000000000000 relay\n"
		"web2 0200000000000000000000000000000000000000000000000000000000000000 relay";
	struct authorized_keys keys = {};

	assert_null(authorized_keys_parse(&keys, text));
	struct tls_context *context = tls_context_create(key, &keys);
	struct tls *client = tls_create(context, client_role);
	struct tls *server = tls_create(context, TLS_AUTHORIZING_SERVER);
	enum tls_result client_result, server_result;

	do {
		client_result = tls_do_handshake(client);
		transfer_records(client, server);
		server_result = tls_do_handshake(server);
		transfer_records(server, client);
	} while (client_result == TLS_WOULD_BLOCK);
	assert_int_equal(client_result, server_result);
	char *result = text_copy(server_result == TLS_OK ? tls_get_principal(server)->name
							 : tls_get_handshake_error(server));

	tls_destroy(client);
	tls_destroy(server);
	tls_context_destroy(context);
	authorized_keys_clear(&keys);
	return result;
}

TEST(identity_selects_the_key_and_its_principal)
{
	static const struct {
		struct key key;
		enum tls_role role;
		const char *expected;
	} cases[] = {
		{ { { 1 } }, TLS_IDENTIFYING_CLIENT, "web1" },
		{ { { 2 } }, TLS_IDENTIFYING_CLIENT, "web2" },
		{ { { 3 } }, TLS_IDENTIFYING_CLIENT, "is not in --authorized-keys" },
		{ { { 1 } }, TLS_CLIENT, "version 0.1.0" },
	};

	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		char *result = authenticate_client(&cases[i].key, cases[i].role);

		assert_string_contains(result, cases[i].expected);
		free(result);
	}
}

int main()
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(long_stream_updates_key_and_still_decrypts),
		cmocka_unit_test(identity_selects_the_key_and_its_principal),
	};

	return cmocka_run_group_tests(tests, nullptr, nullptr);
}
