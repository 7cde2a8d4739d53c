#include "route/dht_record.h"

#include <string.h>

#include "base/aead.h"
#include "base/memory.h"
#include "base/text.h"

constexpr uint8_t DHT_RECORD_VERSION = 1;
constexpr size_t HEADER_SIZE = sizeof(uint8_t) + ID_SIZE + sizeof(uint64_t);

struct dht_key dht_record_derive_key(const struct key *key, enum dht_record_kind kind,
				     const char *text)
{
	static const char *const prefixes[] = { [DHT_RECORD_NAME] = "name:",
						[DHT_RECORD_SUBSCRIBER] = "holder:",
						[DHT_RECORD_ADDRESSES] = "ips:",
						[DHT_RECORD_RELAY_LIST] = "relays:" };
	char *subject = text_format("%s%s", prefixes[kind], text);
	struct key digest = key_derive(key, "vpipe directory slot", (const uint8_t *)subject,
				       (uint32_t)strlen(subject));
	struct dht_key dht_key;

	memcpy(dht_key.bytes, digest.bytes, sizeof(dht_key.bytes));
	free(subject);
	return dht_key;
}

void dht_record_encode(struct writer *writer, const struct dht_record *record)
{
	const struct relay_addresses *relay = &record->relay_addresses;

	writer_write_bytes(writer, record->dht_key.bytes, DHT_KEY_SIZE);
	writer_write_id(writer, &record->publisher);
	writer_write_u64(writer, record->issued_ns);
	writer_write_u64(writer, record->expires_ns);
	writer_write_id(writer, &record->subject);
	tcp_address_encode_list(writer, relay->addresses, relay->address_count);
	writer_write_u8(writer, (uint8_t)relay->link_count);
	for (size_t i = 0; i < relay->link_count; i++)
		writer_write_id(writer, &relay->links[i]);
}

enum decode_result dht_record_decode(struct reader *reader, struct dht_record *record)
{
	struct relay_addresses *relay = &record->relay_addresses;

	*record = (struct dht_record){};
	reader_read_bytes(reader, record->dht_key.bytes, DHT_KEY_SIZE);
	record->publisher = reader_read_id(reader);
	record->issued_ns = reader_read_u64(reader);
	record->expires_ns = reader_read_u64(reader);
	record->subject = reader_read_id(reader);
	relay->address_count = tcp_address_decode_list(reader, relay->addresses);
	relay->link_count = reader_read_bounded_u8(reader, MAX_DHT_RECORD_LINKS);
	for (size_t i = 0; i < relay->link_count; i++)
		relay->links[i] = reader_read_id(reader);
	return reader_get_result(reader);
}

/* The header salts a single-use key, which authenticates it and makes a constant nonce safe. */
static struct aead_message init_record_aead(struct aead *aead, const struct key *key,
					    const uint8_t *encoded, size_t body_size)
{
	static const uint8_t nonce[AEAD_NONCE_SIZE];

	aead_init(aead, key, "vpipe directory record", encoded, HEADER_SIZE);
	return (struct aead_message){ .nonce = nonce,
				      .body = encoded + HEADER_SIZE,
				      .body_size = body_size };
}

void dht_record_encrypt(struct writer *writer, const struct key *key,
			const struct dht_record_nonce *nonce, const struct dht_record *record)
{
	uint8_t mac[AEAD_MAC_SIZE];
	struct aead aead;
	uint8_t *header = writer->data + writer->size, *body = header + HEADER_SIZE;

	writer_write_u8(writer, DHT_RECORD_VERSION);
	writer_write_id(writer, &nonce->instance_id);
	writer_write_u64(writer, nonce->counter);
	dht_record_encode(writer, record);
	struct aead_message message =
		init_record_aead(&aead, key, header, (size_t)(writer->data + writer->size - body));

	aead_encrypt(&aead, &message, body, mac);
	aead_clear(&aead);
	writer_write_bytes(writer, mac, sizeof(mac));
}

bool dht_record_decrypt(const uint8_t *data, size_t size, const struct key *key,
			struct dht_record *record)
{
	struct reader reader = reader_create(data, size);
	uint8_t body[MAX_DHT_RECORD_SIZE];
	struct aead aead;

	reader_require(&reader, reader_read_u8(&reader) == DHT_RECORD_VERSION);
	reader_consume_bytes(&reader, HEADER_SIZE - 1);
	reader_require(&reader, reader.remaining_bytes > AEAD_MAC_SIZE &&
					reader.remaining_bytes <= sizeof(body));
	if (reader_get_result(&reader) != DECODE_OK)
		return false;
	struct aead_message message =
		init_record_aead(&aead, key, data, reader.remaining_bytes - AEAD_MAC_SIZE);
	struct reader plaintext = reader_create(body, message.body_size);
	bool is_authentic = aead_decrypt(&aead, &message, body, message.body + message.body_size);

	aead_clear(&aead);
	return is_authentic && dht_record_decode(&plaintext, record) == DECODE_OK;
}
