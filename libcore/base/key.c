#include "base/key.h"

#include <openssl/core_names.h>
#include <openssl/crypto.h>
#include <openssl/kdf.h>
#include <openssl/params.h>
#include <string.h>

#include "base/memory.h"

static void *reallocate_memory(void *pointer, size_t size, const char *, int)
{
	return memory_reallocate(pointer, 1, size);
}

static void *allocate_memory(size_t size, const char *, int)
{
	return memory_reallocate(nullptr, 1, size);
}

static void free_memory(void *pointer, const char *, int)
{
	free(pointer);
}

/*
 * After a failed allocation OpenSSL may crash or report a wrong key, so it uses the allocator of
 * base/memory.h, which exits. It accepts an allocator only before its first use. The constructor is
 * in this file because every program that uses OpenSSL links it.
 */
[[gnu::constructor]] static void configure_openssl(void)
{
	CRYPTO_set_mem_functions(allocate_memory, reallocate_memory, free_memory);
	/* A worker thread that was abandoned at exit may still be using OpenSSL. */
	OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr);
}

size_t key_count_hex_digits(const char *text)
{
	return strspn(text, "0123456789abcdefABCDEF");
}

bool key_parse_hex(const char *text, struct key *key)
{
	return key_count_hex_digits(text) == KEY_DIGIT_COUNT && text[KEY_DIGIT_COUNT] == '\0' &&
	       OPENSSL_hexstr2buf_ex(key->bytes, KEY_SIZE, nullptr, text, '\0');
}

struct key key_derive(const struct key *key, const char *label, const uint8_t *salt,
		      uint32_t salt_size)
{
	uint8_t empty_salt[1] = {}; /* OpenSSL takes an empty salt, but not a null one */
	OSSL_PARAM parameters[] = {
		OSSL_PARAM_utf8_string(OSSL_KDF_PARAM_DIGEST, "SHA256", sizeof("SHA256") - 1),
		OSSL_PARAM_octet_string(OSSL_KDF_PARAM_KEY, (uint8_t *)key->bytes, KEY_SIZE),
		OSSL_PARAM_octet_string(OSSL_KDF_PARAM_INFO, (char *)label, strlen(label)),
		OSSL_PARAM_octet_string(OSSL_KDF_PARAM_SALT, salt ? (uint8_t *)salt : empty_salt,
					salt_size),
		OSSL_PARAM_END,
	};
	EVP_KDF *hkdf = memory_check_allocation(EVP_KDF_fetch(nullptr, "HKDF", nullptr));
	EVP_KDF_CTX *context = memory_check_allocation(EVP_KDF_CTX_new(hkdf));
	struct key derived_key;

	/* With these fixed parameters, only an allocation can fail. */
	if (EVP_KDF_derive(context, derived_key.bytes, KEY_SIZE, parameters) != 1)
		memory_exit_exhausted();
	EVP_KDF_CTX_free(context);
	EVP_KDF_free(hkdf);
	return derived_key;
}
