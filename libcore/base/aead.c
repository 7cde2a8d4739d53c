#include "base/aead.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>

#include "base/memory.h"

enum cipher_direction { CIPHER_DECRYPT, CIPHER_ENCRYPT };

/* With these fixed parameters, only an allocation can fail. */
static void require_success(int status)
{
	if (status != 1)
		memory_exit_exhausted();
}

void aead_init(struct aead *aead, const struct key *key, const char *label, const uint8_t *salt,
	       uint32_t salt_size)
{
	struct key derived_key = key_derive(key, label, salt, salt_size);

	aead->cipher = memory_check_allocation(EVP_CIPHER_CTX_new());
	require_success(EVP_CipherInit_ex2(aead->cipher, EVP_aes_256_gcm(), derived_key.bytes,
					   nullptr, CIPHER_ENCRYPT, nullptr));
	OPENSSL_cleanse(&derived_key, sizeof(derived_key));
}

void aead_clear(struct aead *aead)
{
	EVP_CIPHER_CTX_free(aead->cipher);
	aead->cipher = nullptr;
}

/* GCM has one key schedule for both directions. */
static void run_cipher(EVP_CIPHER_CTX *cipher, enum cipher_direction direction,
		       const struct aead_message *message, uint8_t *out)
{
	int size;

	require_success(EVP_CipherInit_ex2(cipher, nullptr, nullptr, message->nonce, (int)direction,
					   nullptr));
	if (message->aad_size > 0)
		require_success(EVP_CipherUpdate(cipher, nullptr, &size, message->aad,
						 (int)message->aad_size));
	require_success(
		EVP_CipherUpdate(cipher, out, &size, message->body, (int)message->body_size));
	if (message->tail_size > 0)
		require_success(EVP_CipherUpdate(cipher, out + message->body_size, &size,
						 message->tail, (int)message->tail_size));
}

void aead_encrypt(struct aead *aead, const struct aead_message *message, uint8_t *out,
		  uint8_t mac[AEAD_MAC_SIZE])
{
	int size;

	run_cipher(aead->cipher, CIPHER_ENCRYPT, message, out);
	require_success(EVP_CipherFinal_ex(aead->cipher, out, &size));
	require_success(
		EVP_CIPHER_CTX_ctrl(aead->cipher, EVP_CTRL_AEAD_GET_TAG, AEAD_MAC_SIZE, mac));
}

bool aead_decrypt(struct aead *aead, const struct aead_message *message, uint8_t *out,
		  const uint8_t mac[AEAD_MAC_SIZE])
{
	int size;

	run_cipher(aead->cipher, CIPHER_DECRYPT, message, out);
	require_success(EVP_CIPHER_CTX_ctrl(aead->cipher, EVP_CTRL_AEAD_SET_TAG, AEAD_MAC_SIZE,
					    (uint8_t *)mac));
	return EVP_CipherFinal_ex(aead->cipher, out, &size) == 1;
}
