/*
 * What an earlier transfer may have left for a file or device, and with which a pipe may begin: a
 * stale partial file, or the content at the final name. The calls block.
 */
#pragma once

#include "os/partial_file.h"

enum kept_kind : uint8_t {
	KEPT_NOTHING,
	KEPT_PARTIAL, /* a stale partial file, which is locked */
	KEPT_FINAL,   /* the file or device that has the final name */
};

/* All zeroes is KEPT_NOTHING. */
struct kept_data {
	enum kept_kind kind;
	int fd; /* for reading */
	struct stat status;
	uint64_t size;
	struct partial_file partial; /* of KEPT_PARTIAL; it owns `fd` */
	uint64_t verified_size;      /* set by the caller: the bytes that the pipe does not carry */
};

/* Each of these three returns KEPT_NOTHING if there is no such file. */
[[nodiscard]] struct kept_data kept_data_claim_partial(struct final_name final);
[[nodiscard]] struct kept_data kept_data_open_device(struct final_name final);

/*
 * The digests of a file tell the sender about it, so this opens only a likely result of the pipe: a
 * regular file of `source_size` bytes that this user owns.
 */
[[nodiscard]] struct kept_data kept_data_open_file(struct final_name final, uint64_t source_size);

/* Closes `kept`, and sets it to KEPT_NOTHING. A partial file stays, and is stale again. */
void kept_data_release(struct kept_data *kept);

/* As kept_data_release(), but removes a partial file. */
void kept_data_discard(struct kept_data *kept);
