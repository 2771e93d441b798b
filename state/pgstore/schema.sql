CREATE TABLE chandler_format (format bigint PRIMARY KEY);
INSERT INTO chandler_format VALUES (3);

-- A model's recent commits. It exists once it has one, and the last is its position.
CREATE TABLE chandler_commits (
	model    text COLLATE "C",
	revision bigint,
	token    bigint NOT NULL,
	PRIMARY KEY (model, revision)
);

-- The last version of each record. A recent deletion is a row with no value.
CREATE TABLE chandler_records (
	digest   bytea, -- of kind and id, which may be too long for an index
	model    text COLLATE "C",
	kind     bytea NOT NULL,
	id       bytea NOT NULL,
	revision bigint NOT NULL,
	value    bytea,
	PRIMARY KEY (digest, model)
) WITH (toast_tuple_target = 8160); -- Compressing a value that fits a page costs more than writing it.
CREATE INDEX chandler_records_by_revision ON chandler_records (model, revision);

-- The server keeps the plans of functions, as it cannot those of unnamed statements.
-- The settings keep a plan that was made for small tables good for large ones, and
-- end a wait for a locked table before the client would abandon its session.

-- The format, the revision and token of the model's last commit, and the time, each in
-- eight bytes. This is all that most calls read, and one plain value is cheapest to plan.
CREATE FUNCTION chandler_position(of_model text) RETURNS bytea
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan SET lock_timeout = '3s' AS $$
BEGIN
	RETURN int8send(coalesce((SELECT f.format FROM chandler_format f ORDER BY 1 DESC LIMIT 1), 0))
		|| coalesce((SELECT int8send(c.revision) || int8send(c.token) FROM chandler_commits c
			WHERE c.model = of_model ORDER BY c.revision DESC LIMIT 1), int8send(0) || int8send(0))
		|| timestamptz_send(clock_timestamp());
END $$;

-- Takes a model's lock, and then returns its position. The lock is advisory, so it needs no
-- row and writes nothing. The table's ID tells schemas apart.
CREATE FUNCTION chandler_lock(of_model text, lock_key bigint, wait text) RETURNS bytea LANGUAGE plpgsql AS $$
DECLARE
	unused text := set_config('lock_timeout', wait, true);
BEGIN
	PERFORM pg_advisory_xact_lock('chandler_commits'::regclass::int, lock_key::int);
	RETURN chandler_position(of_model);
END $$;

-- The first row has the position, and each of the others a record that has changed.
-- STABLE gives all the queries one snapshot.
CREATE FUNCTION chandler_read(of_model text, since bigint, since_token bigint)
RETURNS TABLE (kind bytea, id bytea, value bytea, whole boolean)
LANGUAGE plpgsql STABLE SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan SET lock_timeout = '3s' AS $$
DECLARE
	found_rows bigint := 0;
BEGIN
	value := chandler_position(of_model);
	whole := NOT EXISTS (SELECT FROM chandler_commits c WHERE c.model = of_model AND c.revision = since AND c.token = since_token);
	IF whole THEN
		since := 0;
	END IF;
	RETURN NEXT;
	FOR kind, id, value IN SELECT r.kind, r.id, r.value FROM chandler_records r
		WHERE r.model = of_model AND r.revision > since AND (r.value IS NOT NULL OR since > 0)
	LOOP
		RETURN NEXT;
		-- No row is sent until all have been found, and the client gives up on silence.
		found_rows := found_rows + 1;
		IF found_rows % 500 = 0 THEN
			RAISE INFO 'reading';
		END IF;
	END LOOP;
END $$;

-- Writes one part of a commit. The last part has the token.
CREATE FUNCTION chandler_write(of_model text, new_revision bigint, new_token bigint, kinds bytea[], ids bytea[], new_values bytea[])
RETURNS void LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan SET lock_timeout = '3s' AS $$
BEGIN
	INSERT INTO chandler_records (digest, model, kind, id, revision, value)
		SELECT sha256(int4send(length(n.kind)) || n.kind || n.id), of_model, n.kind, n.id, new_revision, n.value
		FROM (SELECT unnest(kinds), unnest(ids), unnest(new_values)) n (kind, id, value)
		ON CONFLICT (digest, model) DO UPDATE SET revision = excluded.revision, value = excluded.value;
	IF new_token IS NOT NULL THEN
		INSERT INTO chandler_commits (model, revision, token) VALUES (of_model, new_revision, new_token);
	END IF;
END $$;
