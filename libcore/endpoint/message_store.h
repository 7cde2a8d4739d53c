/*
 * The messages of a pipe that some subscriber has not confirmed: the newest in memory and, if its
 * owner allows that, the oldest in the spool. They can be replayed any number of times.
 */
#pragma once

#include "os/spool.h"
#include "pipe/pipe.h"

/* The owner sets the first four fields, and then calls message_store_init(). */
struct message_store {
	struct spool *spool;
	struct budget *budget;
	struct task *owner; /* woken when a disk job completes */
	enum pipe_kind kind;

	/* Private. */
	TAILQ_HEAD(spooled_chunk_list, spooled_chunk) spooled_chunks;
	struct spool_queue *queue; /* their bytes, or nullptr */
	uint64_t discarded_bytes;  /* removed from the front of `queue` */
	struct chunk_queue chunks; /* follow the spooled ones */
	uint64_t chunks_index;     /* of the message in which `chunks` begins */
	uint64_t charged_bytes;

	bool is_replaying;
	uint64_t replay_index;              /* of the message in which the replay continues */
	struct spooled_chunk *replay_chunk; /* or nullptr, once the rest is in memory */
	struct slice replay_data;           /* what has been read of it */
};

enum store_space : uint8_t {
	STORE_AVAILABLE,
	STORE_BUSY, /* a disk job will wake the owner */
	STORE_FULL,
};

void message_store_init(struct message_store *store);
void message_store_clear(struct message_store *store);

/* Returns the error of the spool, after which the store has lost messages; or nullptr. */
[[nodiscard]] const struct error *message_store_get_error(const struct message_store *store);

/* Tells whether to push another chunk. Not allowed during a replay. */
[[nodiscard]] enum store_space message_store_poll_space(struct message_store *store,
							bool may_spool);

/* Retains a new reference to `chunk`. */
void message_store_push(struct message_store *store, const struct chunk *chunk);

/* Discards the messages before `index`, except those that the replay has yet to pass. */
void message_store_release(struct message_store *store, uint64_t index);

/* Starts a replay at or shortly before the retained message `index`. Returns where it starts. */
uint64_t message_store_start_replay(struct message_store *store, uint64_t index);

/* Continues the replay, if there is one, into `pipe`. Returns true if none remains. */
[[nodiscard]] bool message_store_poll_replay(struct message_store *store, struct pipe *pipe);

void message_store_cancel_replay(struct message_store *store);
