package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"
)

// statementTimeout ends a statement whose client has gone, so that none lands after settleTime.
const statementTimeout = 20 * time.Second

var settleTime = statementTimeout + 10*time.Second

func connectServers(ctx context.Context, postgresURL, redisURL, zoneDirectory string) (_ servers, disconnect func(), _ error) {
	if zoneDirectory == "" {
		return servers{}, nil, errors.New("ZONE_DIRECTORY must be set")
	}
	redisOptions, err := redis.ParseURL(redisURL)
	if err != nil {
		return servers{}, nil, errors.New("REDIS_URL must be like redis://HOST:PORT") // The cause would quote the password.
	}
	postgresConfig, err := pgxpool.ParseConfig(postgresURL)
	if err != nil {
		return servers{}, nil, fmt.Errorf("POSTGRES_URL: %w", err)
	}
	postgresConfig.ConnConfig.RuntimeParams["statement_timeout"] = strconv.FormatInt(statementTimeout.Milliseconds(), 10)
	pool, err := pgxpool.NewWithConfig(ctx, postgresConfig)
	if err != nil {
		return servers{}, nil, err
	}
	cache := redis.NewClient(redisOptions)
	return servers{roles: postgres{pool}, databases: postgres{pool}, cacheUsers: redisServer{cache}, zone: hostsDirectory(zoneDirectory)}, func() {
		pool.Close()
		_ = cache.Close() // It has nothing to flush.
	}, nil
}
