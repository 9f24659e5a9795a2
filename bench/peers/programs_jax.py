"""The loops, Jacobians and small programs of the comparison as a JAX user would write them, each under jit.

Usage: python programs_jax.py NAME. JAX takes every core it may run on: limit it with taskset.
The folder programs/ has the same programs, and says what they model.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import logsumexp
from numpy.typing import ArrayLike, NDArray

MICROSECONDS_TO_SPEND = 300_000
Pair = tuple[Array, Array]
# A function and its arguments. Everything that varies is an argument, so that no contender can fold the work away.
Program = tuple[Callable[..., object], list[ArrayLike]]


def pattern(shape: tuple[int, ...], salt: int) -> NDArray[np.float64]:
    """Values in [-1, 1), the same as those of `pattern` in programs/programs.hpp."""
    prime = 1_000_003
    i = np.arange(np.prod(shape), dtype=np.int64)
    residues = (i * i % prime * 7717 + i * 611953 + salt * 104729) % prime
    return (residues / (prime / 2) - 1).reshape(shape)


def ode() -> Program:
    def final_population(rates: Array) -> Array:
        h = 1e-3
        rate = tuple(rates)

        def slope(prey: Array, predators: Array) -> Pair:
            return rate[0] * prey - rate[1] * prey * predators, rate[2] * prey * predators - rate[3] * predators

        def runge_kutta(_index: Array, state: Pair) -> Pair:
            x, y = state
            dx1, dy1 = slope(x, y)
            dx2, dy2 = slope(x + h / 2 * dx1, y + h / 2 * dy1)
            dx3, dy3 = slope(x + h / 2 * dx2, y + h / 2 * dy2)
            dx4, dy4 = slope(x + h * dx3, y + h * dy3)
            next_x = x + h / 6 * (dx1 + 2 * dx2 + 2 * dx3 + dx4)
            next_y = y + h / 6 * (dy1 + 2 * dy2 + 2 * dy3 + dy4)
            return next_x, next_y

        return sum(lax.fori_loop(0, 10_000, runge_kutta, (jnp.float64(1), jnp.float64(1))))

    return jax.grad(final_population), [[1.5, 1, 1, 3]]


def recurrence() -> Program:
    def step(state: Array, x: Array) -> tuple[Array, None]:
        return jnp.tanh(0.99 * state + 0.01 * x), None

    def sum_of_last_state(inputs: Array) -> Array:
        last_state, _ = lax.scan(step, jnp.zeros(8), inputs)
        return last_state.sum()

    return jax.grad(sum_of_last_state), [pattern((10_000, 8), 4)]


def trajectory() -> Program:
    def misfit(gain: Array, observed: Array) -> Array:
        def step(state: Array, _observation: Array) -> Pair:
            next_state = jnp.tanh(gain * state + 0.1)
            return next_state, next_state

        _, path = lax.scan(step, jnp.zeros_like(gain), observed)
        return ((path - observed) ** 2).sum()

    return jax.grad(misfit), [pattern((64,), 1), pattern((4000, 64), 2)]


def kalman() -> Program:
    def total_loss(motion: Array, readings: Array, sensor: Array) -> Array:
        def step(estimate: Pair, reading: Array) -> tuple[Pair, Array]:
            mean = motion @ estimate[0]
            covariance = motion @ estimate[1] @ motion.T + 0.1 * jnp.eye(4)

            cross = sensor @ covariance
            factor = jnp.linalg.cholesky(cross @ sensor.T + 0.5 * jnp.eye(2))
            innovation = solve_triangular(factor, reading - sensor @ mean, lower=True)
            gain = solve_triangular(factor, cross, lower=True)

            next_mean = mean + gain.T @ innovation
            next_covariance = covariance - gain.T @ gain
            loss = 0.5 * (innovation * innovation).sum() + jnp.log(jnp.diag(factor)).sum()
            return (next_mean, next_covariance), loss

        _, losses = lax.scan(step, (jnp.zeros((4, 1)), jnp.eye(4)), readings)
        return losses.sum()

    return jax.grad(total_loss), [0.4 * pattern((4, 4), 3), pattern((10_000, 2, 1), 1), pattern((2, 4), 2)]


def leapfrog(energy: Callable[..., Array]) -> Callable[..., Array]:
    """Makes a function of the start and of the energy's other arguments, which gives the position after 1,000 steps."""
    step_size = 0.002

    def final_position(start: Array, *data: Array) -> Array:
        def step(_index: Array, state: Pair) -> Pair:
            position, momentum = state
            momentum = momentum - step_size * jax.grad(energy)(position, *data)
            return position + step_size * momentum, momentum

        return lax.fori_loop(0, 1000, step, (start, jnp.ones_like(start)))[0]

    return final_position


def schools() -> Program:
    def energy(position: Array, effects: Array, errors: Array) -> Array:
        mu = position[0]
        tau = jnp.exp(position[1])
        eta = position[2:]
        residuals = (effects - mu - tau * eta) / errors
        of_schools = 0.5 * (residuals**2 + eta * eta).sum()
        return of_schools + mu * mu / 50 + jnp.log1p(tau * tau / 25) - position[1]

    return leapfrog(energy), [0.1 * pattern((10,), 3), 15 * pattern((8,), 1), 13 + 4 * pattern((8,), 2)]


def logistic() -> Program:
    def energy(weights: Array, features: Array, labels: Array) -> Array:
        logits = features @ weights
        loss = (jax.nn.softplus(logits) - labels * logits).sum()
        return loss + 0.5 * (weights * weights).sum()

    labels = (pattern((1000,), 2) > 0).astype(np.float64)
    return leapfrog(energy), [0.1 * pattern((25,), 3), pattern((1000, 25), 1), labels]


def jacobian() -> Program:
    def curve(p: Array, x: Array) -> Array:
        def peak(height: Array, centre: Array, width: Array) -> Array:
            return height * jnp.exp(-(((x - centre) / width) ** 2))

        return p[0] * jnp.exp(-p[1] * x) + peak(p[2], p[3], p[4]) + peak(p[5], p[6], p[7])

    parameters = [97, 0.009, 100, 65, 20, 70, 178, 16.5]
    return jax.jacfwd(curve), [parameters, 125 + 125 * pattern((10_000,), 1)]


def hessian() -> Program:
    def loss(weights: Array, features: Array) -> Array:
        return jax.nn.softplus(features @ weights).sum()

    return jax.hessian(loss), [0.1 * pattern((100,), 1), pattern((1000, 100), 2)]


def examples() -> Program:
    def loss(first_layer: Array, second_layer: Array, third_layer: Array, x: Array, y: Array) -> Array:
        first = jnp.tanh(first_layer @ x)
        second = jnp.tanh(second_layer @ first)
        return ((third_layer @ second - y) ** 2).sum()

    gradients_for_one = jax.grad(loss, argnums=(0, 1, 2))
    gradients_for_each = jax.vmap(gradients_for_one, in_axes=(None, None, None, 0, 0))
    weights = [0.3 * pattern((32, 16), 1), 0.3 * pattern((32, 32), 2), 0.3 * pattern((10, 32), 3)]
    return gradients_for_each, [*weights, pattern((256, 16), 7), pattern((256, 10), 8)]


def process() -> Program:
    points = 500

    def loss(log_parameters: Array, x: Array, y: Array) -> Array:
        p = jnp.exp(log_parameters)
        distance = (x[:, None] - x) / p[1]
        covariance = p[0] * jnp.exp(-0.5 * distance**2) + p[2] * jnp.eye(points)
        factor = jnp.linalg.cholesky(covariance)
        whitened = solve_triangular(factor, y, lower=True)
        return 0.5 * (whitened**2).sum() + jnp.log(jnp.diag(factor)).sum()

    return jax.grad(loss), [[0.0, 0.0, -2.0], 5 * pattern((points,), 1), pattern((points, 1), 2)]


def volatility() -> Program:
    def total_loss(parameters: Array, returns: Array) -> Array:
        mu, omega, alpha, gamma, beta = parameters

        def step(log_variance: Array, observed: Array) -> Pair:
            shock = (observed - mu) * jnp.exp(-0.5 * log_variance)
            following = omega + alpha * (jnp.abs(shock) - np.sqrt(2 / np.pi)) + gamma * shock + beta * log_variance
            return following, 0.5 * (log_variance + shock * shock)

        _, losses = lax.scan(step, jnp.log(returns.var()), returns)
        return losses.sum()

    return jax.grad(total_loss), [[0.05, 0.01, 0.15, -0.08, 0.95], 2 * pattern((10_000,), 1)]


def markov() -> Program:
    def log_likelihood(initial: Array, transition: Array, emission: Array, symbols: Array) -> Array:
        initial = jax.nn.log_softmax(initial)
        transition = jax.nn.log_softmax(transition)
        emission = jax.nn.log_softmax(emission)

        def step(predicted: Array, symbol: Array) -> tuple[Array, None]:
            joint = predicted + emission[:, symbol]
            return logsumexp(joint[:, None] + transition, axis=0), None

        last, _ = lax.scan(step, initial, symbols)
        return logsumexp(last)

    logits = [pattern((6,), 1), 2 * pattern((6, 6), 2), 2 * pattern((6, 10), 3)]
    symbols = (5 + 5 * pattern((5000,), 4)).astype(np.int32)
    return jax.grad(log_likelihood, argnums=(0, 1, 2)), [*logits, symbols]


def kinematics() -> Program:
    def tip_from_camera(angles: Array, lengths: Array, rotation: Array, camera: Array) -> Array:
        shoulder = angles[1]
        elbow = angles[1] + angles[2]
        reach = lengths[1] * jnp.cos(shoulder) + lengths[2] * jnp.cos(elbow)
        height = lengths[0] + lengths[1] * jnp.sin(shoulder) + lengths[2] * jnp.sin(elbow)
        tip = jnp.stack([reach * jnp.cos(angles[0]), reach * jnp.sin(angles[0]), height])
        seen = rotation @ (tip - camera)
        return jnp.stack([seen[0] / seen[2], seen[1] / seen[2], jnp.linalg.norm(seen)])

    jacobian_for_each = jax.vmap(jax.jacfwd(tip_from_camera), in_axes=(0, None, None, None))
    rotation = [[0.8, -0.6, 0.0], [0.48, 0.64, -0.6], [0.36, 0.48, 0.8]]
    return jacobian_for_each, [3 * pattern((10_000, 3), 1), [0.5, 0.4, 0.3], rotation, [-1.0, -1.5, -2.0]]


def rollouts() -> Program:
    h = 0.02

    def rollout_cost(policy: list[Array], start: Array) -> Array:
        def step(state: Array, _: None) -> Pair:
            angle, rate = state
            observation = jnp.stack([jnp.cos(angle), jnp.sin(angle), rate])
            hidden = jnp.tanh(policy[0] @ observation + policy[1])
            torque = 2 * jnp.tanh((policy[2] * hidden).sum())
            next_rate = rate + h * (9.81 * jnp.sin(angle) - 0.1 * rate + torque)
            cost = 1 - jnp.cos(angle) + 0.1 * rate * rate + 0.01 * torque * torque
            return jnp.stack([angle + h * next_rate, next_rate]), cost

        _, costs = lax.scan(step, start, None, length=200)
        return costs.sum()

    def mean_cost(first_layer: Array, bias: Array, second_layer: Array, starts: Array) -> Array:
        return jax.vmap(rollout_cost, in_axes=(None, 0))([first_layer, bias, second_layer], starts).mean()

    policy = [0.5 * pattern((8, 3), 1), 0.1 * pattern((8,), 2), 0.5 * pattern((8,), 3)]
    return jax.grad(mean_cost, argnums=(0, 1, 2)), [*policy, 3 * pattern((256, 2), 4)]


def bounce() -> Program:
    h = 1e-3

    def misfit(p: Array, observed: Array) -> Array:
        def step(state: Pair, observation: Array) -> tuple[Pair, Array]:
            velocity = state[1] - h * (p[1] + p[2] * state[1])
            height = state[0] + h * velocity
            next_state = lax.cond(height < 0, lambda: (-p[3] * height, -p[3] * velocity), lambda: (height, velocity))
            return next_state, (next_state[0] - observation) ** 2

        _, errors = lax.scan(step, (p[0], jnp.float64(0)), observed)
        return errors.sum()

    return jax.grad(misfit), [[3.0, 9.81, 0.05, 0.9], 1 + pattern((10_000,), 1)]


PROGRAMS = [
    ode,
    recurrence,
    trajectory,
    kalman,
    schools,
    logistic,
    jacobian,
    hessian,
    examples,
    process,
    volatility,
    markov,
    kinematics,
    rollouts,
    bounce,
]


def main(name: str) -> None:
    function, values = {program.__name__: program for program in PROGRAMS}[name]()
    compiled = jax.jit(function)
    arguments = [jax.device_put(np.asarray(value)) for value in values]

    def timed_call() -> float:
        start = time.perf_counter()
        jax.block_until_ready(compiled(*arguments))
        return (time.perf_counter() - start) * 1e6

    first = timed_call()
    times = []
    spent = 0.0
    while spent < MICROSECONDS_TO_SPEND:
        times.append(timed_call())
        spent += times[-1]

    results = jax.tree.leaves(compiled(*arguments))
    check = sum(float(np.abs(np.asarray(result)).sum()) for result in results)
    print(json.dumps({"us_per_call": statistics.median(times), "first_call_us": first, "check": check}))


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    main(*sys.argv[1:])
