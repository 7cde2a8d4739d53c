/*
 * The extensible part of a pipe's description: a bounded list of type-length-value entries.
 * The list is stored in wire format, so a relay forwards the types that it does not know.
 */
#pragma once

#include <sys/types.h>
#include <time.h>

#include "base/id.h"
#include "base/reader.h"
#include "base/writer.h"

constexpr size_t ATTRIBUTE_LIST_MAX_SIZE = UINT8_MAX;

/* This bit of a type makes it critical: a receiver that does not know it refuses the pipe. */
constexpr uint8_t ATTRIBUTE_CRITICAL = 0x80;

enum attribute_type : uint8_t {
	ATTRIBUTE_FILE_METADATA = 1,
	ATTRIBUTE_MANIFEST_REFERENCE = 2,
	ATTRIBUTE_REQUEST_UUID = 3, /* of a reply: the UUID of the pipe that requested it */
	ATTRIBUTE_ATTEMPT_REFERENCE = 8,
	ATTRIBUTE_SEEKABLE = 9, /* the origin can skip a prefix that was kept: pipe/prefix.h */
	ATTRIBUTE_DIRECTORY = ATTRIBUTE_CRITICAL | 16, /* the bytes are a pax archive */
};

/*
 * All zeroes is an empty list. It does not own `entries`, so that a pipe retains only the bytes in
 * use. To append or decode, `entries` must have space for ATTRIBUTE_LIST_MAX_SIZE bytes.
 */
struct attribute_list {
	uint8_t *entries;
	uint8_t size;
};

struct attribute {
	enum attribute_type type;
	struct reader value; /* points into the list */
};

/* The value of ATTRIBUTE_FILE_METADATA: describes the regular file that a pipe is read from. */
struct file_metadata {
	mode_t permissions; /* within 0777 */
	struct timespec modification_time;
	uint64_t hole_bytes; /* an estimate, for checking the free space; 0 is not encoded */
};

/* The value of ATTRIBUTE_DIRECTORY, which may be absent: the owner of the tree's root. */
struct file_owner {
	uint32_t user_id, group_id;
};

/* More operands than fit in the 6M that Linux allows a command line. */
constexpr uint32_t MANIFEST_MAX_PIPE_COUNT = 1 << 20;
constexpr size_t MANIFEST_INDEX_WIDTH = 3;

/* The value of ATTRIBUTE_MANIFEST_REFERENCE: a pipe's position among those of its sender. */
struct manifest_reference {
	uint64_t id;    /* random for each run of a sender */
	uint32_t index; /* less than `pipe_count` */
	uint32_t pipe_count;
};

/* The value of ATTRIBUTE_ATTEMPT_REFERENCE, which makes a pipe an attempt: see pipe/attempt.h. */
struct attempt_reference {
	struct id pipe_uuid;
	uint32_t number;      /* ascends from 1 */
	uint64_t timeout_ns;  /* how long each end waits for the other between two attempts */
	bool is_continuation; /* an earlier attempt has started, so the data may begin later */
};

constexpr size_t ATTEMPT_REFERENCE_SIZE = ID_SIZE + sizeof(uint32_t) + sizeof(uint64_t) + 1;

/* Copies the entries to `storage`, which the list refers to from then on. */
void attribute_list_relocate(struct attribute_list *list, uint8_t *storage);

/* Appends an entry whose value is the content of `value`. The list must have space for it. */
void attribute_list_append(struct attribute_list *list, enum attribute_type type,
			   const struct writer *value);

/* Removes every entry of `type`. The list must have storage of its own. */
void attribute_list_remove(struct attribute_list *list, enum attribute_type type);

/* Stores the entry at `*offset`, which starts at 0, and advances it. Returns false at the end. */
[[nodiscard]] bool attribute_list_get_next(const struct attribute_list *list, size_t *offset,
					   struct attribute *attribute);

bool attribute_list_has_critical(const struct attribute_list *list);

/* Returns the first critical type that this version does not know, or 0 if there is none. */
[[nodiscard]] uint8_t attribute_list_find_unsupported(const struct attribute_list *list);

bool attribute_is_known(const struct attribute *attribute);

void attribute_list_add_directory(struct attribute_list *list, const struct file_owner *owner);
bool attribute_list_has_directory(const struct attribute_list *list);

/* Returns false if `list` has no ATTRIBUTE_DIRECTORY with an owner. */
[[nodiscard]] bool attribute_list_get_directory(const struct attribute_list *list,
						struct file_owner *owner);

void attribute_list_add_file_metadata(struct attribute_list *list,
				      const struct file_metadata *metadata);

/* Returns false if `list` has no ATTRIBUTE_FILE_METADATA. */
[[nodiscard]] bool attribute_list_get_file_metadata(const struct attribute_list *list,
						    struct file_metadata *metadata);

void attribute_list_add_manifest_reference(struct attribute_list *list,
					   const struct manifest_reference *reference);

/* Returns false if `list` has no ATTRIBUTE_MANIFEST_REFERENCE. */
[[nodiscard]] bool attribute_list_get_manifest_reference(const struct attribute_list *list,
							 struct manifest_reference *reference);

void attribute_list_add_request_uuid(struct attribute_list *list, const struct id *uuid);

/* Returns false if `list` has no ATTRIBUTE_REQUEST_UUID. */
[[nodiscard]] bool attribute_list_get_request_uuid(const struct attribute_list *list,
						   struct id *uuid);

void attribute_list_add_attempt_reference(struct attribute_list *list,
					  const struct attempt_reference *reference);

/* Returns false if `list` has no ATTRIBUTE_ATTEMPT_REFERENCE. */
[[nodiscard]] bool attribute_list_get_attempt_reference(const struct attribute_list *list,
							struct attempt_reference *reference);

/* `is_resumable` says that the origin's link is, which asks every subscriber to keep its data. */
void attribute_list_add_seekable(struct attribute_list *list, bool is_resumable);

/* Returns false if `list` has no ATTRIBUTE_SEEKABLE. `is_resumable` may be nullptr. */
[[nodiscard]] bool attribute_list_get_seekable(const struct attribute_list *list,
					       bool *is_resumable);

/* The list is the last field of its frame or record. An empty list is encoded as no bytes. */
void attribute_list_encode(struct writer *writer, const struct attribute_list *list);

/* Latches DECODE_INVALID if an entry overruns the list, or a known type has an invalid value. */
void attribute_list_decode(struct reader *reader, struct attribute_list *list);
