/* The flows of a link. Replays their flow control, to attribute each wait to a cause. */
#pragma once

#include "dump/tracked_link.h"

/*
 * Applies a frame that `side` sent to the flows that it refers to. Returns the name of the frame's
 * pipe, or nullptr if it has none or the name is unknown.
 */
const char *link_flow_handle_frame(struct tracked_side *side, const struct parsed_frame *parsed);

/* Returns the name of the pipe of that frame without applying the frame, or nullptr. */
const char *link_flow_find_name(const struct tracked_side *side, const struct parsed_frame *parsed);

/* Accounts for the wait time of every flow until now, and closes the flows if `link` is closed. */
void link_flow_update_all(struct tracked_link *link);
