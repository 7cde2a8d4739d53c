#include "os/splice_cache.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/memory.h"

/* Together the pipes use less than a fifth of the default limit for one user. */
constexpr size_t MAX_SPLICE_PIPES = 12;
constexpr int SPLICE_PIPE_SIZE = 1 << 20;
/* Below this size, a copy costs less than the additional system calls. */
constexpr size_t MIN_BULK_READ_BYTES = 96 << 10;
constexpr uint8_t BULK_READ_COUNTDOWN = 4;
constexpr unsigned MAX_BACKOFF_EXPONENT = 10;
constexpr size_t MAX_IOVECS = 64;

struct splice_pipe {
	int fds[2];
	struct slice bytes; /* the user-space copy of the data in the pipe; empty if it is free */
	bool was_used;
};

struct splice_cache {
	struct splice_pipe entries[MAX_SPLICE_PIPES];
	size_t count;
	size_t max_count; /* lowered when a pipe cannot be created */
	int null_fd;
	struct splice_pipe *unbound; /* of the last read, until splice_cache_bind_buffer() */
	size_t unbound_size;
	unsigned miss_count;
	unsigned backoff_read_count; /* reads that will bypass the cache */
};

struct splice_cache *splice_cache_create()
{
	struct splice_cache *cache = NEW(struct splice_cache);

	cache->max_count = MAX_SPLICE_PIPES;
	cache->null_fd = -1;
	return cache;
}

static void close_entry(struct splice_pipe *entry)
{
	close(entry->fds[0]);
	close(entry->fds[1]);
	slice_release(&entry->bytes);
}

/* Also used after a failed splice(), when the contents of a pipe are unknown. */
static void disable_cache(struct splice_cache *cache)
{
	while (cache->count > 0)
		close_entry(&cache->entries[--cache->count]);
	cache->max_count = 0;
}

void splice_cache_destroy(struct splice_cache *cache)
{
	disable_cache(cache);
	descriptor_close_fd(cache->null_fd);
	free(cache);
}

static void advance_entry(struct splice_pipe *entry, size_t size)
{
	slice_advance(&entry->bytes, size);
	if (entry->bytes.size == 0)
		slice_release(&entry->bytes);
}

/* Drops `size` bytes from the pipe of `entry`. Returns false if that has disabled the cache. */
static bool drain_entry(struct splice_cache *cache, struct splice_pipe *entry, size_t size)
{
	if (size == 0 || splice(entry->fds[0], nullptr, cache->null_fd, nullptr, size,
				SPLICE_F_NONBLOCK) == (ssize_t)size)
		return true;
	disable_cache(cache);
	return false;
}

static bool discard_bytes(struct splice_cache *cache, struct splice_pipe *entry, size_t size)
{
	if (!drain_entry(cache, entry, size))
		return false;
	advance_entry(entry, size);
	return true;
}

static void reclaim_entries(struct splice_cache *cache)
{
	for (size_t i = 0; i < cache->count; i++) {
		struct splice_pipe *entry = &cache->entries[i];

		if (!slice_is_last_reference(&entry->bytes))
			continue;
		if (!entry->was_used) {
			cache->miss_count = MIN(cache->miss_count + 1, MAX_BACKOFF_EXPONENT);
			cache->backoff_read_count = (1U << cache->miss_count) / 2 - 1;
		}
		discard_bytes(cache, entry, entry->bytes.size);
	}
}

static struct splice_pipe *add_entry(struct splice_cache *cache)
{
	struct splice_pipe *entry = &cache->entries[cache->count];

	if (cache->null_fd < 0)
		cache->null_fd = open("/dev/null", O_WRONLY | O_CLOEXEC);
	if (cache->null_fd >= 0 && pipe2(entry->fds, O_CLOEXEC | O_NONBLOCK) == 0) {
		if (fcntl(entry->fds[0], F_SETPIPE_SZ, SPLICE_PIPE_SIZE) >= 0)
			return &cache->entries[cache->count++];
		close_entry(entry);
	}
	cache->max_count = cache->count;
	return nullptr;
}

/* Returns nullptr if all are in use, and no further one can be created. */
static struct splice_pipe *get_free_entry(struct splice_cache *cache)
{
	for (size_t i = 0; i < cache->count; i++)
		if (cache->entries[i].bytes.size == 0)
			return &cache->entries[i];
	return cache->count < cache->max_count ? add_entry(cache) : nullptr;
}

static struct splice_pipe *select_entry_for_socket(struct splice_cache *cache, struct iovec space)
{
	reclaim_entries(cache);
	for (size_t i = 0; i < cache->count; i++) {
		struct splice_pipe *entry = &cache->entries[i];

		if (entry->bytes.size > 0 &&
		    entry->bytes.data + entry->bytes.size == space.iov_base)
			return entry;
	}
	if (space.iov_len < MIN_BULK_READ_BYTES)
		return nullptr;
	if (cache->backoff_read_count > 0) {
		cache->backoff_read_count--;
		return nullptr;
	}
	struct splice_pipe *entry = get_free_entry(cache);

	if (entry)
		entry->was_used = false;
	return entry;
}

/* As descriptor_read(). Also splices as many of the bytes into `entry` as fit. */
static ssize_t peek_and_splice(struct splice_cache *cache, struct splice_pipe *entry, int fd,
			       struct iovec space)
{
	ssize_t size = TEMP_FAILURE_RETRY(
		recv(fd, space.iov_base, space.iov_len, MSG_PEEK | MSG_DONTWAIT));

	/* A socket reports an error only once, so it must be returned now. */
	if (size <= 0)
		return size;
	ssize_t spliced_bytes =
		splice(fd, nullptr, entry->fds[1], nullptr, (size_t)size, SPLICE_F_NONBLOCK);

	spliced_bytes = MAX(spliced_bytes, 0);
	cache->unbound = spliced_bytes > 0 ? entry : nullptr;
	cache->unbound_size = (size_t)spliced_bytes;
	if (spliced_bytes == size)
		return size;
	/* The peek has copied the rest, so TCP can discard it. Other sockets copy it again. */
	ssize_t remainder_bytes = recv(fd, (uint8_t *)space.iov_base + spliced_bytes,
				       (size_t)(size - spliced_bytes), MSG_TRUNC | MSG_DONTWAIT);

	return remainder_bytes > 0 || spliced_bytes == 0 ? spliced_bytes + remainder_bytes
							 : spliced_bytes;
}

/* As descriptor_read() for a pipe. `entry` is empty before and afterwards. */
static ssize_t tee_and_read(struct splice_cache *cache, struct splice_pipe *entry,
			    struct descriptor *descriptor, struct iovec space)
{
	ssize_t size = tee(descriptor->io_fd, entry->fds[1], space.iov_len, SPLICE_F_NONBLOCK);

	if (size <= 0)
		return descriptor_read(descriptor, space);
	/* A pipe in packet mode (O_DIRECT) returns less. */
	if (read(entry->fds[0], space.iov_base, (size_t)size) != size) {
		disable_cache(cache);
		return descriptor_read(descriptor, space);
	}
	size = splice(descriptor->io_fd, nullptr, entry->fds[1], nullptr, (size_t)size,
		      SPLICE_F_NONBLOCK);
	if (size > 0)
		drain_entry(cache, entry, (size_t)size);
	return descriptor_record_io(descriptor, size);
}

static ssize_t read_bulk_data(struct splice_cache *cache, struct descriptor *descriptor,
			      struct iovec space)
{
	if (descriptor->kind == DESCRIPTOR_SOCKET) {
		struct splice_pipe *entry = select_entry_for_socket(cache, space);

		if (entry)
			return peek_and_splice(cache, entry, descriptor->fd, space);
	} else if (descriptor->is_sole_reader) {
		struct splice_pipe *entry = get_free_entry(cache);

		if (entry)
			return tee_and_read(cache, entry, descriptor, space);
	}
	return descriptor_read(descriptor, space);
}

ssize_t splice_cache_read(struct splice_cache *cache, struct descriptor *descriptor,
			  struct iovec space)
{
	ssize_t size = descriptor->bulk_read_countdown > 0 && descriptor_can_splice(descriptor)
			       ? read_bulk_data(cache, descriptor, space)
			       : descriptor_read(descriptor, space);

	if (size >= (ssize_t)MIN_BULK_READ_BYTES)
		descriptor->bulk_read_countdown = BULK_READ_COUNTDOWN;
	else if (descriptor->bulk_read_countdown > 0)
		descriptor->bulk_read_countdown--;
	return size;
}

void splice_cache_bind_buffer(struct splice_cache *cache, const struct slice *buffer, size_t offset)
{
	struct splice_pipe *entry = cache->unbound;

	if (entry && entry->bytes.size > 0)
		entry->bytes.size += cache->unbound_size;
	else if (entry)
		entry->bytes = slice_share(buffer, offset, cache->unbound_size);
	cache->unbound = nullptr;
}

/* Returns an entry with at least PIPE_BUF bytes of `vector`, which start at `*prefix_bytes`. */
static struct splice_pipe *find_overlapping_entry(struct splice_cache *cache, struct iovec vector,
						  size_t *prefix_bytes)
{
	uintptr_t start = (uintptr_t)vector.iov_base, end = start + vector.iov_len;

	for (size_t i = 0; i < cache->count && vector.iov_len >= PIPE_BUF; i++) {
		uintptr_t entry_start = (uintptr_t)cache->entries[i].bytes.data,
			  entry_end = entry_start + cache->entries[i].bytes.size;

		if (MAX(start, entry_start) + PIPE_BUF <= MIN(end, entry_end)) {
			*prefix_bytes = MAX(start, entry_start) - start;
			return &cache->entries[i];
		}
	}
	return nullptr;
}

/* Writes the first `*span_bytes` of `vectors`: one cached span, or all up to the next one. */
static ssize_t write_span(struct splice_cache *cache, struct descriptor *descriptor,
			  struct iovec *vectors, size_t count, size_t *span_bytes)
{
	struct splice_pipe *entry = nullptr;
	size_t used_count = 0, prefix_bytes = 0;

	for (*span_bytes = 0; used_count < count && !entry; used_count++) {
		entry = descriptor_can_splice(descriptor)
				? find_overlapping_entry(cache, vectors[used_count], &prefix_bytes)
				: nullptr;
		*span_bytes += entry ? prefix_bytes : vectors[used_count].iov_len;
	}
	if (*span_bytes > 0) {
		vectors[used_count - 1].iov_len =
			entry ? prefix_bytes : vectors[used_count - 1].iov_len;
		return descriptor_write(descriptor, vectors, used_count,
					entry ? MORE_FOLLOWS : NOTHING_FOLLOWS);
	}
	if (!entry || !discard_bytes(cache, entry,
				     (size_t)((uint8_t *)vectors->iov_base - entry->bytes.data)))
		return 0;
	*span_bytes = MIN(vectors->iov_len, entry->bytes.size);
	ssize_t size = splice(entry->fds[0], nullptr, descriptor->io_fd, nullptr, *span_bytes,
			      SPLICE_F_NONBLOCK);

	if (size < 0 && errno == EINVAL) { /* some socket types do not support splice() */
		disable_cache(cache);
		return 0;
	}
	entry->was_used = true;
	cache->miss_count = 0;
	advance_entry(entry, (size_t)MAX(size, 0));
	return descriptor_record_io(descriptor, size);
}

ssize_t splice_cache_write(struct splice_cache *cache, struct descriptor *descriptor,
			   const struct byte_queue *queue, size_t max_bytes)
{
	struct iovec vectors[MAX_IOVECS];
	size_t written_bytes = 0, span_bytes;

	max_bytes = MIN(max_bytes, queue->size);
	while (written_bytes < max_bytes) {
		size_t count =
			byte_queue_get_iovecs(queue, written_bytes, max_bytes - written_bytes,
					      vectors, COUNT_OF(vectors));
		ssize_t size = write_span(cache, descriptor, vectors, count, &span_bytes);

		if (size < 0)
			return written_bytes > 0 && errno == EAGAIN ? (ssize_t)written_bytes : -1;
		written_bytes += (size_t)size;
		if ((size_t)size < span_bytes)
			break;
	}
	return (ssize_t)written_bytes;
}
