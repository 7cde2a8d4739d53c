/*
 * The records that relays store in the DHT. A record's key is derived from --key and its value is
 * encrypted, so a node that only stores it learns no name and no address.
 */
#pragma once

#include "base/key.h"
#include "route/tcp_address.h"

constexpr size_t DHT_KEY_SIZE = 20;
constexpr size_t MAX_DHT_RECORD_LINKS = 8;
constexpr size_t MAX_DHT_RECORD_SIZE = 1024;

enum dht_record_kind {
	DHT_RECORD_NAME,       /* a name -> one of its subscribers */
	DHT_RECORD_SUBSCRIBER, /* a subscriber's id -> its relay, the publisher */
	DHT_RECORD_ADDRESSES,  /* a relay's id -> its addresses and its neighbouring relays */
	DHT_RECORD_RELAY_LIST, /* "" -> a relay that accepts connections, the publisher */
};

struct dht_key {
	uint8_t bytes[DHT_KEY_SIZE];
};

struct relay_addresses {
	struct tcp_address addresses[MAX_TCP_ADDRESSES];
	size_t address_count;
	struct id links[MAX_DHT_RECORD_LINKS];
	size_t link_count;
};

struct dht_record {
	struct dht_key dht_key;
	struct id publisher;
	uint64_t issued_ns; /* by the wall clock; a publisher's later record replaces its earlier */
	uint64_t expires_ns;
	struct id subject; /* the subscriber or relay that the record refers to */
	struct relay_addresses relay_addresses;
};

/* Makes each encryption unique: a random id for the process, and a counter within it. */
struct dht_record_nonce {
	struct id instance_id;
	uint64_t counter;
};

struct dht_key dht_record_derive_key(const struct key *key, enum dht_record_kind kind,
				     const char *text);

/* `writer` must have space for MAX_DHT_RECORD_SIZE bytes. */
void dht_record_encrypt(struct writer *writer, const struct key *key,
			const struct dht_record_nonce *nonce, const struct dht_record *record);

/* Returns false unless `data` is a valid record that was encrypted with `key`. */
[[nodiscard]] bool dht_record_decrypt(const uint8_t *data, size_t size, const struct key *key,
				      struct dht_record *record);

/* The plaintext format. */
void dht_record_encode(struct writer *writer, const struct dht_record *record);
[[nodiscard]] enum decode_result dht_record_decode(struct reader *reader,
						   struct dht_record *record);
