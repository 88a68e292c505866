// Usage: node suite.mjs SUITE_DIRECTORY PROXY_PROGRAM PAGE
// Fails unless the suite's misses and counts are exactly those that the page lists.

import { spawn } from 'node:child_process'
import { once } from 'node:events'
import fs from 'node:fs'
import http from 'node:http'
import { createRequire } from 'node:module'
import net from 'node:net'
import os from 'node:os'
import path from 'node:path'
import readline from 'node:readline'
import { pathToFileURL } from 'node:url'

const [suite, proxy, page] = process.argv.slice(2).map(file => path.resolve(file))
const load = file => import(pathToFileURL(path.join(suite, file)))
const scratch = fs.mkdtempSync(path.join(os.tmpdir(), 'conformance-'))
const children = []
process.on('exit', () => {
  children.forEach(child => child.kill('SIGKILL'))
  fs.rmSync(scratch, { recursive: true, force: true })
})
for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(1))

// Starts a program, and returns the match once it prints a line that is `ready`.
async function start (program, args, env, ready) {
  const child = spawn(program, args, { cwd: scratch, env, stdio: ['ignore', 'pipe', 'inherit'] })
  children.push(child)
  for await (const line of readline.createInterface(child.stdout)) {
    if (ready.test(line)) return line.match(ready)
  }
  throw new Error(`${program} ended before it was ready`)
}

// The suite's server listens on every interface and serves its working directory, so it is given
// a free loopback port and an empty directory.
async function startOrigin () {
  const { listen } = http.Server.prototype
  let listening
  http.Server.prototype.listen = function () {
    listening = once(this, 'listening').then(() => this.address().port)
    return listen.call(this, 0, '127.0.0.1')
  }
  process.chdir(scratch)
  Object.assign(process.env, { npm_config_protocol: 'http', npm_config_port: '80', npm_config_pidfile: 'pid' })
  await load('server/server.mjs')
  return `http://127.0.0.1:${await listening}`
}

async function startRedis () {
  const probe = net.createServer().listen(0, '127.0.0.1')
  await once(probe, 'listening')
  const { port } = probe.address()
  await once(probe.close(), 'close')
  await start('redis-server', ['--bind', '127.0.0.1', '--port', port, '--save', ''], process.env, /ready to accept/i)
  return `redis://127.0.0.1:${port}`
}

const settings = {
  PORT: '0',
  CACHE_TTL_MS: '0',
  UPSTREAM_URL: await startOrigin(),
  REDIS_URL: await startRedis(),
  REDIS_TIMEOUT_MS: '5000'
}
const [, base] = await start(proxy, [], settings, /listening on (\S+)/)

const fetch = createRequire(path.join(suite, 'cli.mjs'))('node-fetch')
const groups = (await load('tests/index.mjs')).default
const { runTests, getResults } = await load('client/runner.mjs')
await runTests(groups, fetch, false, base)
const results = getResults()
const { l2 } = await (await fetch(`${base}/stats`)).json()

const tests = new Map(groups.flatMap(group => group.tests).map(test => [test.id, test]))
const passes = id => results[id] === true && (tests.get(id).depends_on ?? []).every(passes)
const text = fs.readFileSync(page, 'utf8')
const rows = text.slice(text.indexOf('## Misses')).split('\n').filter(line => line.startsWith('| `'))
const listed = new Set(rows.flatMap(row => [...row.split('|')[1].matchAll(/`([^`]+)`/g)].map(([, id]) => id)))

const problems = l2.state === 'up' && l2.misses > 0 ? [] : ['the proxy did not use Redis']
for (const kind of ['required', 'optimal']) {
  const ids = Object.keys(results).filter(id => (tests.get(id).kind ?? 'required') === kind)
  const misses = ids.filter(id => !passes(id))
  for (const id of misses.filter(id => !listed.delete(id))) {
    problems.push(`new ${kind} miss ${id}: ${results[id] === true ? 'it depends on a miss' : results[id].join(': ')}`)
  }
  const count = `${ids.length - misses.length} of ${ids.length}`
  console.log(`${kind}: ${count}`)
  if (!text.includes(`| ${count} |`)) problems.push(`${path.basename(page)} does not give the count ${count}`)
}
listed.forEach(id => problems.push(`${id} is listed as a miss, and is not one`))
problems.forEach(problem => console.error(problem))
process.exit(problems.length > 0 ? 1 : 0)
