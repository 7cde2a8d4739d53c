/*
 * Continuing a directory pipe file by file; see KEPT TREES in vpipe-wire(5).
 *
 * An archive is a sequence of units: the header of each entry, and each megabyte of a file. A
 * subscriber archives the tree that it has kept, and reports a key for each unit. The origin then
 * sends a delta: the archive, with a digest in place of each unit that every subscriber has.
 *
 * A digest covers the unit's path and index, and both archives are sorted by those. So a subscriber
 * finds the units of a delta by reading its own archive once more, and needs no index.
 */
#pragma once

#include "base/input_stream.h"
#include "pipe/unit_set.h"

/* A unit of a file has the data from one multiple of this offset to the next. */
constexpr uint64_t UNIT_DATA_SIZE = 1 << 20;

struct archive_unit {
	const char *path;
	uint64_t index; /* 0 for a header; the units of the file's data follow */
	struct iovec bytes;
};

/* Embed it in the state of the generator. Only one thread at a time may use a stream. */
struct unit_stream {
	/*
	 * Blocks, and stores the next unit, which is not empty and is valid until the next call.
	 * Returns false at the end, and after a failure, for which it sets `*error`.
	 */
	bool (*read)(struct unit_stream *stream, struct archive_unit *unit, struct error **error);
	void (*destroy)(struct unit_stream *stream);
};

/* Ignores nullptr. */
void unit_stream_destroy(struct unit_stream *stream);

/* Appends the keys of the next units to `keys`, until it is full. Returns false at the end. */
[[nodiscard]] bool delta_read_keys(struct unit_stream *units, struct unit_keys *keys);

/* Returns the delta of `source`, which it borrows, against `kept`, which it takes over. */
[[nodiscard]] struct input_stream *delta_create_encoder(struct unit_stream *source,
							struct unit_set *kept);

/* Returns the archive that the untrusted `delta` stands for. It borrows both arguments. */
[[nodiscard]] struct input_stream *delta_create_decoder(struct input_stream *delta,
							struct unit_stream *kept);
