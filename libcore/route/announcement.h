/*
 * Route announcements: the subscriptions that a program has or can reach. They are sent to a relay
 * in an ordinary byte pipe, under a name that no user's pipe can have.
 */
#pragma once

#include "base/reader.h"
#include "base/writer.h"
#include "pipe/pattern.h"
#include "pipe/switch.h"

constexpr char ANNOUNCE_PIPE_NAME[] = "/holds";
constexpr size_t MAX_RELAY_PATH_LENGTH = 32;        /* relays between a sender and a subscriber */
constexpr size_t MAX_ANNOUNCEMENT_SIZE = 2048;      /* encoded */
constexpr size_t MAX_CLIENT_SUBSCRIPTIONS = 4096;   /* names and patterns of one subscriber */
constexpr size_t MAX_RELAY_SUBSCRIPTIONS = 1 << 17; /* in total, and of one neighbouring relay */

enum subscription_kind : uint8_t {
	SUBSCRIPTION_NAME,
	SUBSCRIPTION_PATTERN,
	SUBSCRIPTION_GROUP, /* a group, whose receivers decide for each pipe; no text */
};

struct subscription {
	enum subscription_kind kind;
	const char *text;
};

static const struct subscription GROUP_SUBSCRIPTION = { SUBSCRIPTION_GROUP, "" };

/* The relays between this node and a subscriber, nearest first. */
struct relay_path {
	const struct id *relays;
	size_t length;
};

enum announcement_type : uint8_t {
	ANNOUNCE_HOLD = 1,    /* `subscription` is reachable by `path`, replacing any earlier */
	ANNOUNCE_UNHOLD = 2,  /* `subscription` is withdrawn */
	ANNOUNCE_CURRENT = 3, /* the initial table is complete */
	ANNOUNCE_SEEK = 4,    /* connect to `relay`, which the sender cannot reach */
	ANNOUNCE_LINKS = 5,   /* `path` lists all relays to which the sender has a link */
};

struct announcement {
	enum announcement_type type; /* unknown types are ignored */
	struct subscription subscription;
	struct relay_path path;
	struct id relay;
};

/* Storage for the text and the path of a decoded announcement. */
struct announcement_storage {
	char text[MAX_PATTERN_LENGTH + 1];
	struct id relays[MAX_RELAY_PATH_LENGTH];
};

/* Returns a subscription to a name or a pattern, which refers to `pattern`. */
struct subscription subscription_from_pattern(const char *pattern);

/* Returns false for a SUBSCRIPTION_NAME that no pipe can have. */
bool subscription_is_valid(const struct subscription *subscription);

/* Orders by kind, and then by text. */
int subscription_compare(const struct subscription *a, const struct subscription *b);

bool relay_path_has_relay(const struct relay_path *path, const struct id *relay);

void announcement_encode(struct writer *writer, const struct announcement *announcement);
[[nodiscard]] enum decode_result announcement_decode(struct reader *reader,
						     struct announcement *announcement,
						     struct announcement_storage *storage);

/* Returns a started pipe for a neighbour, which neither confirms nor forwards it. */
struct pipe *announcement_open_pipe(const char *name, const struct node *local_node,
				    struct task *producer);

void announcement_write_to_pipe(struct pipe *pipe, const struct announcement *announcement);

/* Returns a HOLD for each pattern, and a CURRENT. The caller releases each and frees the array. */
struct slice *announcement_encode_subscriptions(const char *const *patterns, size_t pattern_count);

/* Subscribes to `patterns` at the relay behind `port`, until the link ends. */
void announcement_send_subscriptions(struct port *port, const struct node *local_node,
				     const char *const *patterns, size_t pattern_count);
