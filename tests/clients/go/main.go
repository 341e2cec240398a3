// go-redis. See ../README.md.
package main

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"reflect"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

var ctx = context.Background()

func connect(mode, settings string, addresses []string) redis.UniversalClient {
	options := &redis.UniversalOptions{Addrs: addresses, IsClusterMode: mode == "cluster"}
	if mode == "sentinel" {
		options.MasterName = "mymaster"
	}
	if settings != "recommended" {
		return redis.NewUniversalClient(options)
	}
	options.DialerRetries, options.MaxRetryBackoff = 1, 50*time.Millisecond
	if mode == "cluster" {
		cluster := options.Cluster()
		cluster.MaxRedirects, cluster.ClusterStateReloadInterval = 100, 250*time.Millisecond
		return redis.NewClusterClient(cluster)
	}
	options.MaxRetries = 100
	return redis.NewUniversalClient(options)
}

func tour(client redis.UniversalClient, tag string) error {
	client.Set(ctx, tag+":bytes", "\x00\xff\r\n", time.Minute)
	client.HSet(ctx, tag+":hash", "a", 1)
	pipeline, transaction := client.Pipeline(), client.TxPipeline()
	length, first := pipeline.RPush(ctx, tag+":list", "x", "y"), pipeline.LPop(ctx, tag+":list")
	transaction.ZAdd(ctx, tag+":scores", redis.Z{Score: 1.5, Member: "a"})
	score := transaction.ZScore(ctx, tag+":scores", "a")
	for _, batch := range []redis.Pipeliner{pipeline, transaction} {
		if _, err := batch.Exec(ctx); err != nil {
			return err
		}
	}
	listener := client.Subscribe(ctx, tag)
	defer listener.Close()
	if _, err := listener.Receive(ctx); err != nil {
		return err
	}
	client.Publish(ctx, tag, "news")
	message, err := listener.ReceiveMessage(ctx)
	if err != nil {
		return err
	}

	script := redis.NewScript("return redis.call('LLEN', KEYS[1])").Run(ctx, client, []string{tag + ":list"})
	bytes, hash := client.Get(ctx, tag+":bytes"), client.HGetAll(ctx, tag+":hash")
	got := []any{bytes.Val(), hash.Val(), length.Val(), first.Val(), score.Val(), script.Val(), message.Payload}
	want := []any{"\x00\xff\r\n", map[string]string{"a": "1"}, int64(2), "x", 1.5, int64(1), "news"}
	if !reflect.DeepEqual(got, want) {
		return fmt.Errorf("got %#v", got)
	}
	return nil
}

func main() {
	client := connect(os.Args[2], os.Args[3], os.Args[4:])
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		var value int64
		var err error
		if action, argument, _ := strings.Cut(lines.Text(), " "); action == "incr" {
			value, err = client.Incr(ctx, argument).Result()
		} else {
			err = tour(client, argument)
		}
		if err != nil {
			fmt.Printf("error %q\n", err)
		} else {
			fmt.Println("ok", value)
		}
	}
}
