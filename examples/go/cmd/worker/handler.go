package main

import (
	"context"
	"encoding/json"
	"errors"
	"strconv"
	"time"

	shardqv1 "example/gen/shardq/v1"
)

// handle is the work: replace it with yours. It should return soon after ctx ends.
func handle(ctx context.Context, task *shardqv1.Task) ([]byte, error) {
	if len(task.Payload) == 0 {
		return nil, errors.New("the payload is empty")
	}
	milliseconds, _ := strconv.Atoi(task.Headers["sleep-ms"])
	select {
	case <-time.After(time.Duration(milliseconds) * time.Millisecond):
		return json.Marshal(map[string]any{"worker": "go", "echo": json.RawMessage(task.Payload)})
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
