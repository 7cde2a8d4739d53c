/*
 * A pcapng reader. libpcap rejects a file whose interfaces differ in link type or snap length, or
 * whose sections differ in byte order.
 */
#pragma once

#include <stdio.h>

#include "base/error.h"
#include "dump/packet.h"

constexpr uint32_t PCAPNG_MAGIC = 0x0a0d0d0a;
constexpr uint32_t PCAPNG_MAX_BLOCK_SIZE = 16 << 20;
constexpr size_t PCAPNG_MAX_INTERFACES = 1 << 16; /* in one section */

enum pcapng_record_type { PCAPNG_END, PCAPNG_PACKET, PCAPNG_INTERFACE };

/* A packet, or an interface description, for which `time_ns` and `bytes` are zero. */
struct pcapng_record {
	enum pcapng_record_type type;
	uint16_t link_type; /* a LINKTYPE_ value, which for a few types is not the DLT_ value */
	bool is_big_endian; /* the capturing host */
	uint64_t time_ns;
	struct captured_bytes bytes; /* valid until the next read */
};

/* Set `stream`, which must be at the start of the file, and zero the rest. */
struct pcapng_reader {
	FILE *stream;
	uint8_t *block;
	size_t block_capacity;
	bool is_big_endian;
	struct pcapng_interface *interfaces;
	size_t interface_count;
	uint64_t last_time_ns; /* for simple packet blocks, which have no timestamp */
};

/* Leaves `stream` open. */
void pcapng_clear_reader(struct pcapng_reader *reader);

/*
 * Reads the next record, skips other block types, and reads no byte past the record. Fails on
 * invalid data, a read error or end of file inside a block; `record->type` is then PCAPNG_END.
 */
[[nodiscard]] struct error *pcapng_read_record(struct pcapng_reader *reader,
					       struct pcapng_record *record);
