#include "group/datagram_crypto.h"

#include <string.h>

#include "base/memory.h"

constexpr uint64_t TAG_MASK = (UINT64_C(1) << 8 * DATAGRAM_TAG_WIDTH) - 1;
constexpr size_t ENCRYPTED_HEADER_SIZE = DATAGRAM_PREFIX_SIZE + DATAGRAM_NONCE_SIZE;

static_assert(DATAGRAM_NONCE_SIZE == AEAD_NONCE_SIZE, "a datagram carries the whole nonce");
static_assert(DATAGRAM_MAC_SIZE == AEAD_MAC_SIZE, "a datagram carries the whole MAC");

struct keyring {
	struct key key;
	/* Direct-mapped: random tags need no hash. A collision costs one key derivation. */
	struct keyring_slot {
		uint64_t tag, salt;
		struct decryptor decryptor;
	} slots[256];
	uint8_t plaintext[MAX_DATAGRAM_SIZE];
};

static void derive_key(struct aead *aead, const struct key *key,
		       const struct datagram_header *header)
{
	uint8_t salt[2 * DATAGRAM_TAG_WIDTH];
	struct writer writer = writer_create(salt, sizeof(salt));

	writer_write_uint(&writer, header->tag, DATAGRAM_TAG_WIDTH);
	writer_write_uint(&writer, header->salt, DATAGRAM_TAG_WIDTH);
	aead_init(aead, key, "vpipe datagram 1", salt, sizeof(salt));
}

/* `size` excludes the MAC. */
static struct aead_message make_aead_message(const uint8_t *datagram, size_t size)
{
	return (struct aead_message){ .nonce = datagram + DATAGRAM_PREFIX_SIZE,
				      .aad = datagram,
				      .aad_size = ENCRYPTED_HEADER_SIZE,
				      .body = datagram + ENCRYPTED_HEADER_SIZE,
				      .body_size = size - ENCRYPTED_HEADER_SIZE };
}

void encryptor_init(struct encryptor *encryptor, const struct key *key, uint64_t tag, uint64_t salt)
{
	encryptor->next_header = (struct datagram_header){ .is_encrypted = key != nullptr,
							   .tag = tag & TAG_MASK,
							   .salt = salt & TAG_MASK };
	encryptor->aead = (struct aead){};
	if (key)
		derive_key(&encryptor->aead, key, &encryptor->next_header);
}

void encryptor_clear(struct encryptor *encryptor)
{
	aead_clear(&encryptor->aead);
}

void encryptor_begin_datagram(struct encryptor *encryptor, struct writer *writer,
			      enum datagram_type type)
{
	encryptor->next_header.type = type;
	datagram_encode_header(writer, &encryptor->next_header);
	encryptor->next_header.nonce_counter++;
}

void encryptor_end_datagram(struct encryptor *encryptor, struct writer *writer)
{
	uint8_t mac[DATAGRAM_MAC_SIZE];

	if (!encryptor->next_header.is_encrypted) {
		datagram_append_checksum(writer);
		return;
	}
	struct aead_message message = make_aead_message(writer->data, writer->size);

	aead_encrypt(&encryptor->aead, &message, writer->data + ENCRYPTED_HEADER_SIZE, mac);
	writer_write_bytes(writer, mac, sizeof(mac));
}

void decryptor_init(struct decryptor *decryptor, const struct key *key,
		    const struct datagram_header *header)
{
	*decryptor = (struct decryptor){};
	derive_key(&decryptor->aead, key, header);
}

void decryptor_clear(struct decryptor *decryptor)
{
	aead_clear(&decryptor->aead);
}

enum decrypt_result decryptor_decrypt_datagram(struct decryptor *decryptor,
					       const struct datagram_header *header,
					       const uint8_t *data, size_t size,
					       uint8_t plaintext[MAX_DATAGRAM_SIZE],
					       struct reader *body)
{
	struct aead_message message = make_aead_message(data, size - DATAGRAM_MAC_SIZE);

	if (!aead_decrypt(&decryptor->aead, &message, plaintext, message.body + message.body_size))
		return DECRYPT_AUTH_FAILED;
	*body = reader_create(plaintext, message.body_size);
	if (!replay_window_test_and_set(&decryptor->replay_window, header->nonce_counter))
		return DECRYPT_REPLAYED;
	return DECRYPT_OK;
}

struct keyring *keyring_create(const struct key *key)
{
	struct keyring *keyring = NEW(struct keyring);

	keyring->key = *key;
	return keyring;
}

void keyring_destroy(struct keyring *keyring)
{
	if (!keyring)
		return;
	for (size_t i = 0; i < COUNT_OF(keyring->slots); i++)
		decryptor_clear(&keyring->slots[i].decryptor);
	explicit_bzero(&keyring->key, sizeof(keyring->key));
	free(keyring);
}

bool keyring_decrypt_datagram(struct keyring *keyring, const struct datagram_header *header,
			      const uint8_t *data, size_t size, struct reader *body)
{
	struct keyring_slot *slot = &keyring->slots[header->tag % COUNT_OF(keyring->slots)];

	if (!slot->decryptor.aead.cipher || slot->tag != header->tag ||
	    slot->salt != header->salt) {
		decryptor_clear(&slot->decryptor);
		decryptor_init(&slot->decryptor, &keyring->key, header);
		slot->tag = header->tag;
		slot->salt = header->salt;
	}
	return decryptor_decrypt_datagram(&slot->decryptor, header, data, size, keyring->plaintext,
					  body) != DECRYPT_AUTH_FAILED;
}
