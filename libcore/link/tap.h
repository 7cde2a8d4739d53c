/* The hook for --trace: passes the plaintext frames of a connection on, with secrets redacted. */
#pragma once

#include <sys/uio.h>

#include "link/frame.h"

enum tap_direction { TAP_OUT, TAP_IN };

constexpr size_t TAP_IOVEC_COUNT = 3;

/* The tap's state for one connection. Zero-initialize it. */
struct tap_connection {
	uint32_t number;     /* assigned by the tap at the first frame */
	uint32_t offsets[2]; /* indexed by enum tap_direction */
};

struct tap {
	/* `iovecs` hold one complete frame; any of them may be empty. */
	void (*handle_frame)(struct tap *tap, struct tap_connection *tap_connection,
			     enum tap_direction direction, struct iovec iovecs[TAP_IOVEC_COUNT]);
	/* Called only for a connection that has a `number`. */
	void (*handle_close)(struct tap *tap, struct tap_connection *tap_connection);
};

/* Passes the frame with `header` and the payload `fields`, then `body`, to `tap`. */
void tap_record_frame(struct tap *tap, struct tap_connection *tap_connection,
		      enum tap_direction direction, struct frame_header header,
		      const struct writer *fields, const struct slice *body);
