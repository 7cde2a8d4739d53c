/*
 * The codec for the datagrams of vpipe-datagram(5): the envelope that all types share, and the
 * fixed fields at the start of each body. Decoded pointers refer into the input.
 */
#pragma once

#include "base/reader.h"
#include "base/writer.h"

constexpr size_t DEFAULT_DATAGRAM_SIZE = 1470;
constexpr size_t MIN_DATAGRAM_SIZE = 256;
constexpr size_t MAX_DATAGRAM_SIZE = 9000;

constexpr size_t DATAGRAM_PREFIX_SIZE = 9; /* magic, type and tag */
constexpr size_t DATAGRAM_CHECKSUM_SIZE = 4;
constexpr size_t DATAGRAM_NONCE_SIZE = 12;
constexpr size_t DATAGRAM_MAC_SIZE = 16;
constexpr size_t DATAGRAM_TAG_WIDTH = 6;
constexpr size_t DATAGRAM_PIECE_FIELDS_SIZE = 13;

constexpr uint32_t SEQUENCE_MASK = 0xffffff;    /* sequence numbers and counts travel modulo 2^24 */
constexpr unsigned MAX_SOURCE_SYMBOLS = 128;    /* of one block */
constexpr unsigned MAX_ENCODING_SYMBOLS = 256;  /* source and parity symbols together */
constexpr unsigned MAX_LIMITING_RECEIVERS = 16; /* that a sender polls */

enum datagram_type : uint8_t {
	DATAGRAM_PIECE = 1,    /* from a sender: one source or parity symbol */
	DATAGRAM_NOTICE = 2,   /* from a sender: records */
	DATAGRAM_FEEDBACK = 3, /* from a receiver to one sender: records */
};

struct datagram_header {
	enum datagram_type type;
	bool is_encrypted;
	uint64_t tag;           /* random id of a sender, or of a receiver towards one sender */
	uint64_t salt;          /* if encrypted */
	uint64_t nonce_counter; /* if encrypted: the number of earlier datagrams with this tag */
};

/* Returns a static string, such as "NOTICE". `type` must be valid. */
const char *datagram_get_type_name(enum datagram_type type);

/* Return the number of bytes before and after the body. */
size_t datagram_get_header_size(bool is_encrypted);
size_t datagram_get_trailer_size(bool is_encrypted);

void datagram_encode_header(struct writer *writer, const struct datagram_header *header);

/* Completes the unencrypted datagram in `writer`. See also encryptor_end_datagram(). */
void datagram_append_checksum(struct writer *writer);

/* Decodes only the header, and verifies no checksum: for a datagram that a capture truncated. */
[[nodiscard]] enum decode_result datagram_decode_header(struct reader *reader,
							struct datagram_header *header);

/*
 * Decodes the header of a complete datagram. If that is unencrypted, verifies the checksum and sets
 * `body`. Otherwise `body` is empty, and decryptor_decrypt_datagram() verifies and sets it.
 */
[[nodiscard]] enum decode_result datagram_decode_envelope(const uint8_t *data, size_t size,
							  struct datagram_header *header,
							  struct reader *body);

/*
 * Returns the size of the first datagram in `data`. That is less than `size` if a capture shows a
 * GSO batch as one packet; then every datagram but the last has this size.
 */
size_t datagram_find_segment_size(const uint8_t *data, size_t size);

/* The body of a PIECE. */
struct symbol {
	uint32_t sequence; /* counts the PIECE and NOTICE datagrams of the sender */
	uint32_t pipe_number;
	uint32_t block_id;
	unsigned index;        /* a source symbol if below `source_count`, else a parity symbol */
	unsigned source_count; /* of the block */
	bool is_poll;          /* the limiting receivers must send FEEDBACK */
	const uint8_t *data;
	size_t size;
};

void datagram_encode_symbol(struct writer *writer, const struct symbol *symbol);
[[nodiscard]] enum decode_result datagram_decode_symbol(struct reader *reader,
							struct symbol *symbol);

/* The fields of a NOTICE, which records follow. */
struct notice {
	uint32_t sequence;
	uint16_t group_size;    /* the number of known or expected receivers */
	uint32_t round_trip_us; /* the maximum over the limiting receivers */
	uint16_t keepalive_ms; /* the maximum interval between the PROGRESS records of a receiver */
};

void datagram_encode_notice(struct writer *writer, const struct notice *notice);
[[nodiscard]] enum decode_result datagram_decode_notice(struct reader *reader,
							struct notice *notice);

/* The fields of a FEEDBACK, which records follow. */
struct feedback {
	uint64_t sender_tag;
	uint32_t highest_sequence;     /* received from that sender */
	uint32_t received_count;       /* of datagrams from that sender */
	uint32_t ack_delay_us;         /* since `highest_sequence` arrived */
	uint32_t receive_buffer_bytes; /* the datagram bytes that the receiver's socket can queue */
};

void datagram_encode_feedback(struct writer *writer, const struct feedback *feedback);
[[nodiscard]] enum decode_result datagram_decode_feedback(struct reader *reader,
							  struct feedback *feedback);

/* Serial number arithmetic (RFC 1982): return `to` - `from`, negative if `to` is earlier. */
int32_t block_get_distance(uint32_t from, uint32_t to);
int32_t datagram_get_sequence_distance(uint32_t from, uint32_t to);
