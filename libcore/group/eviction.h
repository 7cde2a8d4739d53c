/* Evicts receivers from a tx pipe: on LEAVE, --timeout, --block-timeout or --min-rate. */
#pragma once

#include "group/pipe_receivers.h"

/* Call it every heartbeat. It also updates the `limiting_subscriber` of the pipe. */
void eviction_check_receivers(struct pipe_receivers *receivers);

/* Evicts the admitted `receiver` if it has been silent for --timeout. */
void eviction_enforce_timeout(struct pipe_receivers *receivers, struct pipe_receiver *receiver);

/* Restarts the --min-rate and silence periods, which are invalid after this process has stalled. */
void eviction_restart_periods(struct pipe_receivers *receivers);
