#include "dump/pcapng.h"

#include <errno.h>
#include <inttypes.h>
#include <stdckdint.h>
#include <string.h>

#include "base/memory.h"
#include "base/units.h"

enum block_type : uint32_t {
	BLOCK_INTERFACE = 1,
	BLOCK_OBSOLETE_PACKET = 2,
	BLOCK_SIMPLE_PACKET = 3,
	BLOCK_ENHANCED_PACKET = 6,
	BLOCK_SECTION = PCAPNG_MAGIC,
};

enum option_code : uint16_t { OPTION_END = 0, OPTION_TIME_RESOLUTION = 9, OPTION_TIME_OFFSET = 14 };

/* A block is its type, its length, a body, and its length again. */
constexpr size_t BLOCK_HEADER_SIZE = 2 * sizeof(uint32_t);
constexpr size_t MIN_BLOCK_SIZE = 3 * sizeof(uint32_t);
constexpr uint32_t BYTE_ORDER_MAGIC = 0x1a2b3c4d;
constexpr uint16_t MAJOR_VERSION = 1;
constexpr uint8_t RESOLUTION_IS_BINARY = 0x80;

struct pcapng_interface {
	uint16_t link_type;
	uint32_t snap_length; /* 0 for none */
	uint64_t ticks_per_second;
	uint64_t time_offset_seconds; /* two's complement */
};

void pcapng_clear_reader(struct pcapng_reader *reader)
{
	free(reader->block);
	free(reader->interfaces);
}

/* Each reads a number in the byte order of the current section. */
static uint16_t read_u16(const struct pcapng_reader *reader, struct reader *in)
{
	return reader->is_big_endian ? reader_read_u16(in) : __builtin_bswap16(reader_read_u16(in));
}

static uint32_t read_u32(const struct pcapng_reader *reader, struct reader *in)
{
	return reader->is_big_endian ? reader_read_u32(in) : __builtin_bswap32(reader_read_u32(in));
}

static uint64_t read_u64(const struct pcapng_reader *reader, struct reader *in)
{
	return reader->is_big_endian ? reader_read_u64(in) : __builtin_bswap64(reader_read_u64(in));
}

/* Reads the current block from offset `start` to `end`. */
static struct error *read_block_range(struct pcapng_reader *reader, size_t start, size_t end)
{
	if (end > reader->block_capacity) {
		reader->block = memory_reallocate(reader->block, end, 1);
		reader->block_capacity = end;
	}
	if (fread(reader->block + start, 1, end - start, reader->stream) == end - start)
		return nullptr;
	return ferror(reader->stream) ? error_create(ERROR_SYSTEM, "%s", strerror(errno))
				      : error_create(ERROR_INVALID, "end of file inside a block");
}

/* A section header's length can be decoded only after the byte-order magic that follows it. */
static struct error *detect_byte_order(struct pcapng_reader *reader)
{
	struct reader in = reader_create(reader->block, MIN_BLOCK_SIZE);

	if (reader_read_u32(&in) != BLOCK_SECTION)
		return nullptr;
	reader_read_u32(&in);

	uint32_t magic = reader_read_u32(&in);

	reader->is_big_endian = magic == BYTE_ORDER_MAGIC;
	if (reader->is_big_endian || magic == __builtin_bswap32(BYTE_ORDER_MAGIC))
		return nullptr;
	return error_create(ERROR_INVALID, "unknown byte-order magic 0x%08" PRIx32, magic);
}

static struct error *check_body(const struct reader *body, const char *block_name)
{
	if (reader_get_result(body) == DECODE_OK)
		return nullptr;
	return error_create(ERROR_INVALID, "%s block is shorter than its fields", block_name);
}

static struct error *decode_section(struct pcapng_reader *reader, struct reader *body)
{
	reader_read_u32(body); /* byte-order magic */

	uint16_t version = read_u16(reader, body);

	reader->interface_count = 0;
	if (reader_get_result(body) == DECODE_OK && version != MAJOR_VERSION)
		return error_create(ERROR_INVALID, "unsupported pcapng version %u", version);
	return check_body(body, "a section header");
}

/* Returns 0 if the number of ticks per second does not fit 64 bits. */
static uint64_t decode_resolution(uint8_t resolution)
{
	uint64_t base = resolution & RESOLUTION_IS_BINARY ? 2 : 10, ticks_per_second = 1;

	for (int exponent = resolution & ~RESOLUTION_IS_BINARY; exponent > 0; exponent--)
		if (ckd_mul(&ticks_per_second, ticks_per_second, base))
			return 0;
	return ticks_per_second;
}

static void decode_interface_options(const struct pcapng_reader *reader, struct reader *body,
				     struct pcapng_interface *interface)
{
	while (body->remaining_bytes > 0) {
		enum option_code code = read_u16(reader, body);
		size_t length = read_u16(reader, body);
		const uint8_t *bytes =
			reader_consume_bytes(body, roundup(length, sizeof(uint32_t)));
		struct reader value = reader_create(bytes, length);

		if (!bytes || code == OPTION_END)
			return;
		if (code == OPTION_TIME_RESOLUTION)
			interface->ticks_per_second = decode_resolution(reader_read_u8(&value));
		else if (code == OPTION_TIME_OFFSET)
			interface->time_offset_seconds = read_u64(reader, &value);
		reader_require(body, reader_get_result(&value) == DECODE_OK);
	}
}

static struct error *decode_interface(struct pcapng_reader *reader, struct reader *body,
				      struct pcapng_record *record)
{
	struct pcapng_interface interface = { .link_type = read_u16(reader, body),
					      .ticks_per_second = SECOND / MICROSECOND };

	reader_read_u16(body); /* reserved */
	interface.snap_length = read_u32(reader, body);
	decode_interface_options(reader, body, &interface);
	if (reader_get_result(body) != DECODE_OK)
		return check_body(body, "an interface description");
	if (interface.ticks_per_second == 0)
		return error_create(ERROR_INVALID,
				    "the if_tsresol of interface %zu exceeds 64 bits",
				    reader->interface_count);
	if (reader->interface_count == PCAPNG_MAX_INTERFACES)
		return error_create(ERROR_LIMIT, "a section has more than %zu interfaces",
				    PCAPNG_MAX_INTERFACES);
	ARRAY_APPEND_DOUBLING(reader->interfaces, reader->interface_count, interface);
	*record = (struct pcapng_record){ PCAPNG_INTERFACE, interface.link_type,
					  .is_big_endian = reader->is_big_endian };
	return nullptr;
}

static uint64_t convert_timestamp(const struct pcapng_interface *interface, uint64_t ticks)
{
	uint64_t rate = interface->ticks_per_second, fraction = ticks % rate;
	uint64_t seconds = ticks / rate + interface->time_offset_seconds;

	/* Drops precision below a nanosecond, so that the product cannot overflow. */
	for (; rate > UINT64_MAX / SECOND; rate /= 2)
		fraction /= 2;
	return seconds * SECOND + fraction * SECOND / rate;
}

static struct error *decode_packet(struct pcapng_reader *reader, enum block_type type,
				   struct reader *body, struct pcapng_record *record)
{
	uint32_t index = 0;

	if (type == BLOCK_ENHANCED_PACKET) {
		index = read_u32(reader, body);
	} else if (type == BLOCK_OBSOLETE_PACKET) {
		index = read_u16(reader, body);
		reader_read_u16(body); /* drop count */
	}
	if (index >= reader->interface_count)
		return error_create(ERROR_INVALID,
				    "a packet refers to undefined interface %" PRIu32, index);

	const struct pcapng_interface *interface = &reader->interfaces[index];
	uint32_t size = interface->snap_length ? interface->snap_length : UINT32_MAX;

	if (type != BLOCK_SIMPLE_PACKET) {
		uint64_t high_ticks = read_u32(reader, body), low_ticks = read_u32(reader, body);

		reader->last_time_ns = convert_timestamp(interface, high_ticks << 32 | low_ticks);
		size = read_u32(reader, body);
	}
	uint32_t original_size = read_u32(reader, body);

	if (type == BLOCK_SIMPLE_PACKET)
		size = MIN(size, original_size);

	struct captured_bytes bytes = { reader_consume_bytes(body, size), size,
					original_size - MIN(size, original_size) };

	if (reader_get_result(body) == DECODE_OK)
		*record = (struct pcapng_record){ PCAPNG_PACKET, interface->link_type,
						  reader->is_big_endian, reader->last_time_ns,
						  bytes };
	return check_body(body, "a packet");
}

/* Reads one block, and stores it in `record` if it is a packet or an interface description. */
static struct error *read_block(struct pcapng_reader *reader, struct pcapng_record *record)
{
	struct error *error = read_block_range(reader, 0, MIN_BLOCK_SIZE);

	if (!error)
		error = detect_byte_order(reader);
	if (error)
		return error;

	struct reader in = reader_create(reader->block, BLOCK_HEADER_SIZE);
	enum block_type type = read_u32(reader, &in);
	uint32_t length = read_u32(reader, &in);

	if (length < MIN_BLOCK_SIZE || length % sizeof(uint32_t) != 0)
		return error_create(ERROR_INVALID, "invalid block length %" PRIu32, length);
	if (length > PCAPNG_MAX_BLOCK_SIZE)
		return error_create(ERROR_LIMIT, "block length %" PRIu32 " exceeds the limit of %s",
				    length, units_format_size(PCAPNG_MAX_BLOCK_SIZE).text);
	error = read_block_range(reader, MIN_BLOCK_SIZE, length);
	if (error)
		return error;

	struct reader body =
		reader_create(reader->block + BLOCK_HEADER_SIZE, length - MIN_BLOCK_SIZE);
	struct reader trailer = reader_create(body.cursor + body.remaining_bytes, sizeof(length));
	uint32_t trailing_length = read_u32(reader, &trailer);

	if (trailing_length != length)
		return error_create(ERROR_INVALID,
				    "block length %u differs from trailing length %u", length,
				    trailing_length);
	switch (type) {
	case BLOCK_SECTION:
		return decode_section(reader, &body);
	case BLOCK_INTERFACE:
		return decode_interface(reader, &body, record);
	case BLOCK_OBSOLETE_PACKET:
	case BLOCK_SIMPLE_PACKET:
	case BLOCK_ENHANCED_PACKET:
		return decode_packet(reader, type, &body, record);
	default:
		return nullptr;
	}
}

struct error *pcapng_read_record(struct pcapng_reader *reader, struct pcapng_record *record)
{
	struct error *error = nullptr;

	record->type = PCAPNG_END;
	/* End of file between two blocks is not an error; read_block() reports a failed read. */
	while (!error && record->type == PCAPNG_END &&
	       (ungetc(getc(reader->stream), reader->stream) != EOF || ferror(reader->stream)))
		error = read_block(reader, record);
	return error;
}
