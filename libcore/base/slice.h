/*
 * Reference-counted byte ranges. Payload is read into a buffer once, and passed on as slices of it.
 * The counts are not atomic: a worker thread may use a slice's bytes, but not share or release it.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

constexpr size_t SLICE_MAX_ZEROES = 256 << 10;

/* Owns one reference to `buffer`. A zero-initialized slice is valid and empty. */
struct slice {
	struct slice_buffer *buffer;
	uint8_t *data;
	size_t size;
};

/* Returns `size` uninitialized bytes. */
struct slice slice_allocate(size_t size);

struct slice slice_allocate_zeroed(size_t size);

/* Returns `size` read-only zeroes, at most SLICE_MAX_ZEROES, which take no memory of their own. */
struct slice slice_share_zeroes(size_t size);

struct slice slice_copy(const uint8_t *data, size_t size);

/* Returns a copy of `data` that slice_try_append() can extend to `capacity` bytes. */
struct slice slice_copy_with_capacity(const uint8_t *data, size_t size, size_t capacity);

/* Truncates a new, unshared slice to `size` bytes, and frees the excess. */
void slice_shrink(struct slice *slice, size_t size);

/* Moves `slice` to a buffer of its own if it keeps a much larger one allocated. */
void slice_compact(struct slice *slice);

/* Returns a new reference to the `size` bytes at `offset`. */
struct slice slice_share(const struct slice *slice, size_t offset, size_t size);

/* Removes the first `size` bytes from `slice`, and returns a reference to them. */
struct slice slice_split(struct slice *slice, size_t size);

/* Discards the first `size` bytes. */
void slice_advance(struct slice *slice, size_t size);

/* Drops the reference, and leaves `slice` empty. */
void slice_release(struct slice *slice);

/* Appends `data` in place. Returns false if the buffer lacks spare capacity after `slice`. */
bool slice_try_append(struct slice *slice, const uint8_t *data, size_t size);

/* Appends and releases `suffix`. If `slice` has to move, its new buffer has `capacity` or more. */
void slice_append(struct slice *slice, struct slice suffix, size_t capacity);

/* Whether slice_release() would free the buffer of `slice`. */
bool slice_is_last_reference(const struct slice *slice);

/* Whether `slice` keeps a buffer allocated that is much larger than its size. */
bool slice_has_excess_capacity(const struct slice *slice);

/*
 * Returns the CRC32C of `slice`, whose bytes must not change afterwards. The buffer caches the last
 * result, so a relay does not recompute for each egress link what it has verified on ingress.
 */
uint32_t slice_get_checksum(const struct slice *slice);
