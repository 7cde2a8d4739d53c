/* The metadata that opens a pipe, and the responses that its subscribers send back. */
#pragma once

#include <stdint.h>
#include <string.h>

#include "base/error.h"
#include "base/id.h"
#include "pipe/attributes.h"
#include "pipe/prefix.h"

constexpr size_t MAX_NAME_LENGTH = 255;    /* of a pipe or a node, in bytes */
constexpr size_t MAX_REASON_LENGTH = 1023; /* a longer reason is truncated on the wire */
constexpr int STATUS_NONE = -1;            /* the exit status if no command ran */
/* The status of a route that has failed for lack of a right, so that a retry is futile. */
constexpr int STATUS_DENIED = 77;
constexpr uint64_t SIZE_UNKNOWN = UINT64_MAX;

/* The pipe that carries a manifest over one hop. A user's pipe name cannot contain a slash. */
constexpr char MANIFEST_PIPE_NAME[] = "/manifest";

enum pipe_kind : uint8_t {
	PIPE_BYTES,
	PIPE_LINES,  /* messages that end in a newline */
	PIPE_NULL,   /* messages that end in a NUL */
	PIPE_FRAMED, /* messages that follow a 4-byte big-endian length */
};

/* What a pipe is waiting for: shown in progress output, and sent for the dissector's use. */
enum wait_reason : uint8_t {
	/* At the sender. These are wire values. */
	WAIT_REASON_SOURCE,
	WAIT_REASON_RECEIVERS, /* to join */
	WAIT_REASON_CREDIT,    /* the receiver's sink is the bottleneck */
	WAIT_REASON_PATH,      /* the link or the group is the bottleneck */
	WAIT_REASON_RESULT,
	/* At the receiver. These are never sent. */
	WAIT_REASON_SENDER,
	WAIT_REASON_SINK,
	WAIT_REASON_SINK_LOCK, /* of a shared sink */
	WAIT_REASON_COMMIT,
	/* At either end, and never sent. */
	WAIT_REASON_DIGEST, /* of the data that a receiver has kept */
	WAIT_REASON_NONE,   /* not yet determined; never sent */
};

/* A running program. */
struct node {
	struct id id;
	const char *name;
};

/* The strings and the attributes are borrowed; pipe_create() copies them. */
struct pipe_info {
	struct id uuid;
	const char *name;
	struct node origin;
	struct id destination_id; /* the only recipient of a reply; nil for routing by name */
	uint64_t size;            /* a hint, or SIZE_UNKNOWN */
	uint32_t expected_count;  /* receivers to wait for; 0 for an unacknowledged pipe */
	enum pipe_kind kind;
	uint8_t compression_level; /* the deflate level for hops that allow it; 0 for none */
	bool is_best_effort;
	bool is_duplex;
	bool accepts_replies;
	/* The origin has further pipes. Unlike a manifest, this survives a 0.1.0 relay. */
	bool has_more_pipes;
	struct attribute_list attributes;
};

/* Identifies a pipe. Its subscribers know its UUID, so with that alone they could imitate it. */
struct pipe_key {
	struct id uuid;
	struct id origin_id;
};

enum response_kind : uint8_t {
	RESPONSE_JOIN = 0,        /* the subscriber accepts the pipe, and will send a result */
	RESPONSE_DECLINE = 1,     /* the subscriber does not accept the pipe */
	RESPONSE_ALL_QUERIED = 2, /* all present have joined or declined; no subscriber */
	RESPONSE_COMPLETE = 3,    /* a result, which implies a join */
	RESPONSE_FAILED = 4,      /* likewise; with no subscriber, the route has failed */
	RESPONSE_SENT = 5,        /* all was sent on an unacknowledged route; no subscriber */
	RESPONSE_CONFIRM = 6,     /* a subscriber's progress in an attempt; the first joins */
	RESPONSE_KEPT = 7,        /* a prefix that a subscriber has kept; likewise */
	/* These two come from the sender of a group, for a rewindable pipe. */
	RESPONSE_REPLACED = 8, /* a restart supersedes the subscriber; status 0: it had confirmed */
	RESPONSE_PRESENCE = 9, /* where the subscriber is, and whether it responds */
};

enum confirmation_state : uint8_t {
	CONFIRMATION_RUNNING,
	CONFIRMATION_SETTLED, /* it has left this attempt, and the counts cover all that it wrote */
	CONFIRMATION_COMPLETE, /* these two are its result for all attempts */
	CONFIRMATION_FAILED,
};

/* See pipe/attempt.h. The counts are of messages, from the start of the whole pipe. */
struct confirmation {
	uint64_t instance; /* random: it changes when a sink loses track of what it has */
	uint64_t durable_count;
	uint64_t irrevocable_count; /* taken by a sink that confirms only when it finishes */
	enum confirmation_state state;
};

enum presence_state : uint8_t {
	PRESENCE_RESPONDING,
	PRESENCE_REPEATING, /* it responds, and its machine has confirmed before */
	PRESENCE_SILENT,
};

/* What the origin needs to tell machines apart; see session/machine_count.h. */
struct presence {
	uint64_t sender_tag; /* of the group's sender */
	struct id host_id;   /* a hash of the subscriber's IP address */
	uint64_t age_ns;     /* since that sender first heard from the subscriber */
	enum presence_state state;
};

struct response {
	enum response_kind kind;
	struct node subscriber; /* nil and "" (or nullptr) if there is none */
	uint64_t byte_count;    /* the bytes that the subscriber consumed */
	int status;             /* of the subscriber's command, or STATUS_NONE */
	const char *reason;     /* of a failure or a decline; otherwise "" (or nullptr) */
	union {
		struct confirmation confirmation; /* of RESPONSE_CONFIRM */
		struct kept_report kept;          /* of RESPONSE_KEPT */
		struct presence presence;         /* of RESPONSE_PRESENCE */
	};
};

/* Returns an ERROR_INVALID unless `name` can name a pipe or a node, and so a file. */
[[nodiscard]] struct error *name_validate(const char *name);
bool name_is_valid(const char *name);

/* Whether the pipe is addressed, and not by a relay that took its name for a node id. */
bool pipe_info_is_reply(const struct pipe_info *info);

/* Returns the name of a reply, for free(). `suffix` is "stdout" or "stderr". */
char *pipe_info_format_reply_name(const struct pipe_info *request, const char *suffix);

/* Whether `reply` can be a reply to `request`. One from version 0.1.0 names only the origin. */
bool pipe_info_is_reply_to(const struct pipe_info *reply, const struct pipe_info *request);

const char *pipe_kind_to_string(enum pipe_kind kind);
const char *response_kind_to_string(enum response_kind kind);
const char *confirmation_state_to_string(enum confirmation_state state);
const char *presence_state_to_string(enum presence_state state);

/* Whether only the sender of a group may create `response`, and only for a rewindable pipe. */
static inline bool response_is_from_group_sender(const struct response *response)
{
	return response->kind == RESPONSE_REPLACED || response->kind == RESPONSE_PRESENCE;
}

/* Whether `response` is RESPONSE_JOIN, or the RESPONSE_KEPT that takes its place. */
static inline bool response_is_join(const struct response *response)
{
	return response->kind == RESPONSE_JOIN ||
	       (response->kind == RESPONSE_KEPT && response->kept.kept_size == KEPT_SIZE_UNKNOWN);
}

static inline struct pipe_key pipe_info_get_key(const struct pipe_info *info)
{
	return (struct pipe_key){ info->uuid, info->origin.id };
}

/* Whether the pipe belongs to the protocol, as a manifest or route announcements do. */
static inline bool pipe_info_is_internal(const struct pipe_info *info)
{
	return info->name[0] == '/';
}

static inline bool pipe_info_is_manifest(const struct pipe_info *info)
{
	return strcmp(info->name, MANIFEST_PIPE_NAME) == 0;
}

/* Whether the sender waits for subscribers to join, and for their results. */
static inline bool pipe_info_is_acknowledged(const struct pipe_info *info)
{
	return info->expected_count > 0;
}

/* Whether the pipe is routed to `destination_id` rather than by name. */
static inline bool pipe_info_is_addressed(const struct pipe_info *info)
{
	return !id_is_nil(&info->destination_id);
}

/* Whether the bytes of the pipe are the pax archive of a directory tree. */
static inline bool pipe_info_is_directory(const struct pipe_info *info)
{
	return info->kind == PIPE_BYTES && attribute_list_has_directory(&info->attributes);
}

/* Whether a group can serve the pipe in several passes, if its source can be read again. */
static inline bool pipe_info_allows_rewind(const struct pipe_info *info)
{
	return info->kind == PIPE_BYTES && !info->is_duplex && !info->is_best_effort &&
	       pipe_info_is_acknowledged(info) && !pipe_info_is_internal(info);
}

/* Whether the pipe has ATTRIBUTE_SEEKABLE, and is of a kind for which that counts. */
static inline bool pipe_info_is_seekable(const struct pipe_info *info)
{
	return info->kind == PIPE_BYTES && !info->is_duplex && pipe_info_is_acknowledged(info) &&
	       attribute_list_get_seekable(&info->attributes, nullptr);
}

/* Whether the pipe is seekable, and its origin has --resume. */
static inline bool pipe_info_is_resumable(const struct pipe_info *info)
{
	bool is_resumable;

	return pipe_info_is_seekable(info) &&
	       attribute_list_get_seekable(&info->attributes, &is_resumable) && is_resumable;
}

/* Whether the pipe carries messages in one direction, each of which a sink can use by itself. */
static inline bool pipe_info_has_messages(const struct pipe_info *info)
{
	return info->kind != PIPE_BYTES && !info->is_duplex;
}

/*
 * Whether the pipe is a live stream: messages sent with --expect 0 or --best-effort. Only a live
 * pipe may be joined late, or left or ended early, at a message boundary without failing.
 */
static inline bool pipe_info_is_live(const struct pipe_info *info)
{
	return pipe_info_has_messages(info) &&
	       (!pipe_info_is_acknowledged(info) || info->is_best_effort);
}
