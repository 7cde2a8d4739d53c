/* Fuzzes DHT records: as ciphertext from any node, and as plaintext from a relay with the key. */
#include <string.h>

#include "route/dht_record.h"
#include "support/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct key key = { { 7 } };
	uint8_t encrypted[MAX_DHT_RECORD_SIZE], reencoded[MAX_DHT_RECORD_SIZE];
	struct writer encrypted_writer = writer_create(encrypted, sizeof(encrypted)),
		      reencoded_writer = writer_create(reencoded, sizeof(reencoded));
	struct reader reader = reader_create(data, size);
	struct dht_record record, decrypted;

	assert(!dht_record_decrypt(data, size, &key, &record));
	if (dht_record_decode(&reader, &record) != DECODE_OK)
		return 0;
	dht_record_encrypt(&encrypted_writer, &key, &(struct dht_record_nonce){ .counter = size },
			   &record);
	assert(!encrypted_writer.has_overflowed &&
	       dht_record_decrypt(encrypted, encrypted_writer.size, &key, &decrypted));
	dht_record_encode(&reencoded_writer, &decrypted);
	assert(reencoded_writer.size == size - reader.remaining_bytes &&
	       memcmp(reencoded, data, reencoded_writer.size) == 0);
	encrypted[record.issued_ns % encrypted_writer.size] ^= 1;
	assert(!dht_record_decrypt(encrypted, encrypted_writer.size, &key, &decrypted));
	return 0;
}
