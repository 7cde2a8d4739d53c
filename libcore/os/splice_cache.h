/*
 * Saves one copy of bulk data that comes from a socket. Every byte must be read to verify its
 * checksum, but need not be written back: a read peeks at the data and splices the kernel's pages
 * into a spare pipe, and a later write of the same bytes splices them out of that pipe.
 *
 * The cache is transparent to its callers. An entry is looked up by the address of the bytes. One
 * whose bytes are never written as they are (because they are compressed, encrypted, or go to a
 * file) is discarded, and causes an exponential backoff.
 *
 * Data from a pipe is never cached. Its pages may be lent with vmsplice(2), and their owner may
 * overwrite them as soon as the pipe is empty, after we have verified them. But read(2) would lock
 * the writer out while it copies and frees them. So the sole reader of a pipe does both in a spare
 * pipe: it shares the pages with tee(2), and moves them there only after the copy.
 */
#pragma once

#include "os/descriptor.h"

struct splice_cache *splice_cache_create();
void splice_cache_destroy(struct splice_cache *cache);

/* As descriptor_read(). After a positive result, splice_cache_bind_buffer() must be called. */
[[nodiscard]] ssize_t splice_cache_read(struct splice_cache *cache, struct descriptor *descriptor,
					struct iovec space);

/* Records that the bytes of the last read are in `buffer`, from `offset` on. */
void splice_cache_bind_buffer(struct splice_cache *cache, const struct slice *buffer,
			      size_t offset);

/* As descriptor_write() for up to `max_bytes` of `queue`, which is not modified. */
[[nodiscard]] ssize_t splice_cache_write(struct splice_cache *cache, struct descriptor *descriptor,
					 const struct byte_queue *queue, size_t max_bytes);
