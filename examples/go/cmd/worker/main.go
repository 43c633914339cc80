// Command worker handles the tasks of some queues until SIGTERM or Ctrl-C.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	shardqv1 "example/gen/shardq/v1"
	"example/internal/router"
)

const concurrency = 10

type worker struct {
	client    shardqv1.TaskServiceClient
	name      string
	queues    []string
	running   int             // Used by the main goroutine alone.
	ended     chan struct{}   // Gets a value as each running task ends.
	stopping  context.Context // Ends when no more tasks should start.
	graceOver context.Context // Ends when the running ones should be handed back.
}

// consume pulls until the worker is stopped, or the router refuses it.
func (w *worker) consume() error {
	for w.stopping.Err() == nil {
		if err := w.pull(); isRefusal(err) {
			return err
		} else if err != nil {
			log.Printf("reconnecting: %v", err)
			time.Sleep(time.Second)
		}
	}
	return nil
}

// pull asks one stream for as many tasks as can start, again and again.
func (w *worker) pull() error {
	// A stop lets the open request finish, since cancelling it could lose a delivery.
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	stream, err := w.client.Pull(ctx)
	if err != nil {
		return err
	}
	for w.waitForRoom() {
		err := stream.Send(&shardqv1.PullRequest{
			Queues:              w.queues,
			Worker:              w.name,
			MaxTasks:            proto.Int32(int32(concurrency - w.running)),
			Wait:                durationpb.New(time.Second),
			ReleaseOnDisconnect: true,
		})
		if err != nil && err != io.EOF { // After EOF, Recv gives the reason.
			return err
		}
		response, err := stream.Recv()
		if err != nil {
			return err
		}
		for _, task := range response.Tasks {
			w.running++
			go func(task *shardqv1.Task) {
				w.run(task)
				w.ended <- struct{}{}
			}(task)
		}
	}
	return nil
}

// waitForRoom returns true once another task may start, or false once the worker is stopping.
func (w *worker) waitForRoom() bool {
	for w.running == concurrency || len(w.ended) > 0 {
		select {
		case <-w.ended:
			w.running--
		case <-w.stopping.Done():
			return false
		}
	}
	return w.stopping.Err() == nil
}

// isRefusal tells the errors that a repeat would only meet again.
func isRefusal(err error) bool {
	code := status.Code(err)
	return code == codes.InvalidArgument || code == codes.Unauthenticated || code == codes.PermissionDenied
}

func main() {
	if len(os.Args) < 2 {
		log.Fatal("usage: worker QUEUE...")
	}
	graceSeconds := 20
	conn, err := router.Dial()
	if text := os.Getenv("GRACE_SECONDS"); err == nil && text != "" {
		graceSeconds, err = strconv.Atoi(text)
	}
	if err != nil {
		log.Fatal(err)
	}
	host, _ := os.Hostname()
	stopping, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	graceOver, endGrace := context.WithCancel(context.Background())
	w := &worker{
		client:    shardqv1.NewTaskServiceClient(conn),
		name:      fmt.Sprintf("%d@%s", os.Getpid(), host),
		queues:    os.Args[1:],
		ended:     make(chan struct{}, concurrency),
		stopping:  stopping,
		graceOver: graceOver,
	}

	err = w.consume()
	log.Print("stopping")
	time.AfterFunc(time.Duration(graceSeconds)*time.Second, endGrace)
	for ; w.running > 0; w.running-- {
		<-w.ended
	}
	if err != nil {
		log.Fatal(err)
	}
}
