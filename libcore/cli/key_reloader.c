#include "cli/key_reloader.h"

#include <sys/stat.h>

#include "base/memory.h"
#include "cli/key_file.h"
#include "os/thread_pool.h"

enum reload_state {
	RELOAD_IDLE,
	RELOAD_READING,
	RELOAD_READING_STALE, /* the file may have changed since the job opened it */
};

struct key_reloader {
	struct job job;
	struct thread_pool *pool; /* its own, so that a revocation never waits for a slow sink */
	struct log *log;
	const char *path;
	struct authorized_keys *keys;
	enum reload_state state;
	bool is_closing;

	/* The results of the job. */
	struct authorized_keys new_keys;
	struct error *error;
};

static void read_keys(struct job *job)
{
	struct key_reloader *reloader = CONTAINER_OF(job, struct key_reloader, job);
	struct stat status;

	/* A pipe would now be empty, which would revoke every key. */
	if (stat(reloader->path, &status) == 0 && !S_ISREG(status.st_mode))
		reloader->error = error_create(
			ERROR_INVALID, "%s is not a regular file, so it cannot be read again",
			reloader->path);
	else
		reloader->error =
			key_file_read_authorized_keys(reloader->path, &reloader->new_keys);
}

static void apply_keys(struct job *job)
{
	struct key_reloader *reloader = CONTAINER_OF(job, struct key_reloader, job);
	bool is_stale = reloader->state == RELOAD_READING_STALE;

	if (reloader->error) {
		log_error(reloader->log, "%s; the previous keys stay in force",
			  reloader->error->message);
	} else {
		size_t revoked_count = authorized_keys_replace(reloader->keys, &reloader->new_keys);

		log_notice(reloader->log, "%s: reloaded: %zu authorized, %zu removed or changed",
			   reloader->path, reloader->keys->count, revoked_count);
	}
	free(reloader->error);
	reloader->state = RELOAD_IDLE;
	if (is_stale && !reloader->is_closing)
		key_reloader_start_reload(reloader);
}

struct key_reloader *key_reloader_create(struct event_loop *loop, struct log *log, const char *path,
					 struct authorized_keys *keys)
{
	struct key_reloader *reloader = NEW(struct key_reloader);

	*reloader = (struct key_reloader){ .job = { .execute = read_keys, .complete = apply_keys },
					   .pool = thread_pool_create(loop, 1),
					   .log = log,
					   .path = path,
					   .keys = keys };
	return reloader;
}

void key_reloader_start_reload(struct key_reloader *reloader)
{
	if (!reloader)
		return;
	if (reloader->state != RELOAD_IDLE) {
		reloader->state = RELOAD_READING_STALE;
		return;
	}
	reloader->state = RELOAD_READING;
	thread_pool_submit(reloader->pool, &reloader->job);
}

void key_reloader_destroy(struct key_reloader *reloader)
{
	if (!reloader)
		return;
	reloader->is_closing = true;
	thread_pool_destroy(reloader->pool);
	if (reloader->state == RELOAD_IDLE) /* otherwise an abandoned job still uses it */
		free(reloader);
}
