package main

import (
	"context"
	"fmt"
	"log"
	"strings"
	"time"

	shardqv1 "example/gen/shardq/v1"
)

// run sees one task through: it extends the lease while the handler works, then settles it.
func (w *worker) run(task *shardqv1.Task) {
	if w.stopping.Err() != nil {
		w.settle(release(task))
		return
	}
	ctx, interrupt := context.WithCancel(w.graceOver)
	defer interrupt()
	finished := make(chan *shardqv1.Settlement)
	go attempt(ctx, task, finished)

	ticker := time.NewTicker(extendPeriod(task))
	defer ticker.Stop()
	extend := &shardqv1.Settlement{
		LeaseToken: task.LeaseToken,
		Action:     &shardqv1.Settlement_Extend{Extend: &shardqv1.Extend{}},
	}
	for {
		select {
		case <-ticker.C:
			if result, err := w.send(extend); err != nil {
				log.Printf("cannot extend %s: %v", task.Id, err)
			} else if result.Outcome != shardqv1.SettleOutcome_SETTLE_OUTCOME_APPLIED {
				interrupt() // The task was cancelled, or the lease is stale.
			}
		case settlement := <-finished:
			result := w.settle(settlement)
			if result.GetOutcome() == shardqv1.SettleOutcome_SETTLE_OUTCOME_REJECTED {
				result = w.settle(fail(task, result.Error))
			}
			if result.GetOutcome() != shardqv1.SettleOutcome_SETTLE_OUTCOME_APPLIED {
				log.Printf("task %s was not settled: %v", task.Id, result)
			}
			return
		}
	}
}

// extendPeriod is a third of the lease, but at most 1 s, since a broken stream cuts leases to 5 s.
func extendPeriod(task *shardqv1.Task) time.Duration {
	period := time.Until(task.LeaseExpireTime.AsTime()) / 3
	if period > time.Second {
		return time.Second
	}
	if period < 100*time.Millisecond {
		return 100 * time.Millisecond
	}
	return period
}

// attempt calls the handler, and sends the settlement that says how it ended.
func attempt(ctx context.Context, task *shardqv1.Task, finished chan<- *shardqv1.Settlement) {
	defer func() {
		if cause := recover(); cause != nil {
			finished <- fail(task, fmt.Sprint("panic: ", cause))
		}
	}()
	switch result, err := handle(ctx, task); {
	case err == nil:
		action := &shardqv1.Settlement_Complete{Complete: &shardqv1.Complete{Result: result}}
		finished <- &shardqv1.Settlement{LeaseToken: task.LeaseToken, Action: action}
	case ctx.Err() != nil: // An interruption is not the task's fault.
		finished <- release(task)
	default:
		finished <- fail(task, err.Error())
	}
}

func fail(task *shardqv1.Task, message string) *shardqv1.Settlement {
	action := &shardqv1.Settlement_Fail{Fail: &shardqv1.Fail{Error: strings.ToValidUTF8(message, "?")}}
	return &shardqv1.Settlement{LeaseToken: task.LeaseToken, Action: action}
}

func release(task *shardqv1.Task) *shardqv1.Settlement {
	action := &shardqv1.Settlement_Release{Release: &shardqv1.Release{}}
	return &shardqv1.Settlement{LeaseToken: task.LeaseToken, Action: action}
}

// settle repeats a settlement for up to 30 s. It returns nil if no answer came.
func (w *worker) settle(settlement *shardqv1.Settlement) *shardqv1.SettleResult {
	for giveUp := time.Now().Add(30 * time.Second); ; time.Sleep(time.Second) {
		result, err := w.send(settlement)
		if err == nil {
			return result
		}
		log.Printf("cannot settle: %v", err)
		if isRefusal(err) || w.graceOver.Err() != nil || time.Now().After(giveUp) {
			return nil
		}
	}
}

func (w *worker) send(settlement *shardqv1.Settlement) (*shardqv1.SettleResult, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	request := &shardqv1.SettleRequest{Settlements: []*shardqv1.Settlement{settlement}}
	response, err := w.client.Settle(ctx, request)
	if err != nil {
		return nil, err
	}
	return response.Results[0], nil
}
