"""An acoustic solver in the time domain, as a check that shares no code with the package.

It steps pressure and velocity on a staggered grid (Virieux, 1986), with differences of order 12
and a split perfectly matched layer. Two relaxation mechanisms give an attenuation that is nearly
linear in frequency, with the dispersion that causality demands (Emmerich and Korn, 1987). The error
of the time step is removed afterwards by warping the frequencies (Koene and others, 2018).
"""

from math import ceil, factorial, log, pi, prod

import numba
import numpy as np

REACH = 6
"""Of the differences and of the elements' interpolation, in cells."""
LAYER = 18
"""The absorbing layer's thickness in cells. With `REACH`, it takes up the edge of the maps."""
_ODD = range(1, 2 * REACH, 2)
TAPS = tuple(
    np.float32(
        (-1) ** m * prod(_ODD) ** 2 / (2 * m + 1) ** 2 / 4 ** (REACH - 1)
        / (factorial(REACH + m) * factorial(REACH - m - 1))
    )
    for m in range(REACH)
)  # fmt: skip


def record(speed, spacing, positions, pulse, time, centre, **options):
    """Traces shaped (source, element, time), for the equation p_tt / c² - Δp = pulse(t) δ(x).

    Args:
        speed: A square map in m/s, at the frequency `centre`. The origin is its middle.
        spacing: Between its points, in metres.
        positions: Of the elements, in metres. They must lie in water.
        pulse: The source's signal, sampled at `time`.
        time: Evenly spaced seconds.
        centre: The pulse's frequency in Hz.
        options: `density` in kg/m³ and `attenuation` in dB/(cm MHz), as maps; the elements'
            `width` in metres, across the line to the origin; and the numbers of the `sources`.
    """
    density = options.get("density", np.ones_like(speed))
    density = density / density[0, 0]
    step = 0.5 * spacing / speed.max()
    steps = ceil((time[-1] - time[0] + 3 / centre) / step)
    medium = _medium(speed, density, options.get("attenuation", 0 * speed), centre, step, spacing)
    corners, weights = _apertures(positions, options.get("width", 0), len(speed), spacing)

    # A sinusoid that the steps carry at the frequency `warped` behaves as one of `omega` should.
    size, interval = 2 * len(time), time[1] - time[0]
    omega = 2 * pi * np.fft.rfftfreq(size, interval)
    omega = omega[omega < min(2 * pi * 2.6 * centre, 1.5 / step)]
    warped = 2 / step * np.arcsin(omega * step / 2)
    transform = np.exp(-1j * np.outer(np.arange(steps) * step, warped))
    spectrum = np.fft.rfft(pulse, size)[: len(omega)]
    # The rate of injection is the pulse's integral, and acts half a step before each record.
    rate = spectrum / (1j * omega + (omega == 0)) * np.exp(-0.5j * warped * step)
    rate *= (omega > 0) / np.cos(warped * step / 2)
    injected = 2 / size * (transform.conj() @ rate).real * speed[0, 0] ** 2 * step / spacing**2
    transform *= np.clip((steps - np.arange(steps)) * step * centre / 2, 0, 1)[:, None]

    traces = []
    for source in options.get("sources", range(len(positions))):
        raw = _run(*medium, corners, weights, source, injected.astype(np.float32))
        traces.append(np.fft.irfft(raw @ transform * step / interval, size)[:, : len(time)])
    return np.array(traces, np.float32)


def _medium(speed, density, attenuation, centre, step, spacing):
    rates = 2 * pi * centre * np.array([0.38, 2.6])
    band = 2 * pi * centre * np.linspace(0.5, 1.8, 20)[:, None]
    shares = np.linalg.lstsq(rates * band / (rates**2 + band**2), np.ones(len(band)))[0]
    inverse_q = attenuation * log(10) / 20 * 1e-4 * speed / pi
    softening = 1 - inverse_q * np.sum(shares * rates / (rates + 2j * pi * centre))
    modulus = density * (speed * (softening**-0.5).real) ** 2
    buoyancy = [2 / (density + np.roll(density, -1, axis)) for axis in (0, 1)]
    # The layer's decay over half a step, at the points and between them.
    places = np.arange(len(speed)) + np.array([[0], [0.5]])
    depth = (np.abs(places - (len(speed) - 1) / 2) - len(speed) / 2 + REACH + LAYER) / LAYER
    decay = np.exp(-1.6 * speed[0, 0] / spacing * depth.clip(0, 1) ** 3 * step / 2)
    half = rates * step / 2
    relaxation = [(1 - half) / (1 + half), 2 * half / (1 + half) * shares]
    arrays = (modulus * step / spacing, np.multiply(buoyancy, step / spacing), inverse_q)
    return [np.array(values, np.float32) for values in (*arrays, decay, relaxation)]


def _apertures(positions, width, points, spacing):
    """Each element's weights on a patch of the grid, and that patch's first point."""
    along, shares = np.polynomial.legendre.leggauss(8)
    tangents = positions[:, ::-1] * [1, -1] / np.linalg.norm(positions, axis=1, keepdims=True)
    places = positions[:, None] + width / 2 * along[:, None] * tangents[:, None]
    places = places / spacing + (points - 1) / 2
    corners = np.floor(places.min(axis=1)).astype(int) - REACH + 1
    side = 2 * REACH + ceil(width / spacing)
    assert REACH + LAYER <= corners.min() <= corners.max() <= points - REACH - LAYER - side
    offsets = (corners[:, None] - places)[..., None] + np.arange(side)
    taper = np.i0(9 * np.sqrt(1 - (offsets / REACH).clip(-1, 1) ** 2)) / np.i0(9)
    taps = np.sinc(offsets) * taper * (np.abs(offsets) < REACH)
    weights = np.einsum("q,eqi,eqj->eij", shares / 2, taps[:, :, 0], taps[:, :, 1])
    return corners, weights.astype(np.float32)


@numba.njit(cache=True, fastmath=True)
def _difference(field, start, stride, out):
    """Along a row of the flattened field, midway between each point and the next by `stride`."""
    out[:] = 0
    # Three taps at a time are few enough for the compiler to vectorise the loop.
    for m in range(0, REACH, 3):
        a, b, c = TAPS[m], TAPS[m + 1], TAPS[m + 2]
        ahead, behind = numba.uint64(start + (m + 1) * stride), numba.uint64(start - m * stride)
        one, two = numba.uint64(stride), numba.uint64(2 * stride)
        for j in range(numba.uint64(len(out))):
            out[j] += (
                a * (field[ahead + j] - field[behind + j])
                + b * (field[ahead + one + j] - field[behind - one + j])
                + c * (field[ahead + two + j] - field[behind - two + j])
            )


@numba.njit(cache=True, fastmath=True)
def _advance(field, damping, factor, change):
    for j in range(len(field)):
        field[j] = damping[j] * (damping[j] * field[j] - factor[j] * change[j])


@numba.njit(cache=True, fastmath=True)
def _run(modulus, buoyancy, inverse_q, decay, relaxation, corners, weights, source, injected):
    n, side = len(modulus), weights.shape[1]
    low, high = REACH, n - REACH
    # A faint offset keeps the arithmetic clear of subnormal numbers, which are slow.
    state = (1e-20 * np.random.random((7, n, n))).astype(np.float32)
    p, px, py, vx, vy = state[0], state[1], state[2], state[3], state[4]
    flat = state.reshape(7, -1)
    rows = np.empty((3, high - low), np.float32)
    dx, dy, row = rows[0], rows[1], rows[2]
    traces = np.zeros((len(corners), len(injected)))
    for step in range(len(injected)):
        for i in range(low, high):
            _difference(flat[0], i * n + low, n, dx)
            _difference(flat[0], i * n + low, 1, dy)
            row[:] = decay[1, i]
            _advance(vx[i, low:high], row, buoyancy[0, i, low:high], dx)
            _advance(vy[i, low:high], decay[1, low:high], buoyancy[1, i, low:high], dy)
        x, y = corners[source]
        px[x : x + side, y : y + side] += injected[step] * weights[source]
        for i in range(low, high):
            _difference(flat[3], (i - 1) * n + low, n, dx)
            _difference(flat[4], i * n + low - 1, 1, dy)
            slow, fast, loss = state[5, i, low:high], state[6, i, low:high], inverse_q[i, low:high]
            (keep_slow, keep_fast), (gain_slow, gain_fast) = relaxation[0], relaxation[1]
            for j in range(len(dx)):
                before, drive = slow[j] + fast[j], loss[j] * (dx[j] + dy[j]) + np.float32(1e-25)
                slow[j] = keep_slow * slow[j] + gain_slow * drive
                fast[j] = keep_fast * fast[j] + gain_fast * drive
                dx[j] -= np.float32(0.5) * (before + slow[j] + fast[j])
            row[:] = decay[0, i]
            first, second, total = px[i, low:high], py[i, low:high], p[i, low:high]
            _advance(first, row, modulus[i, low:high], dx)
            _advance(second, decay[0, low:high], modulus[i, low:high], dy)
            for j in range(len(total)):
                total[j] = first[j] + second[j]
        for element in range(len(corners)):
            x, y = corners[element]
            for i in range(side):
                for j in range(side):
                    traces[element, step] += weights[element, i, j] * p[x + i, y + j]
    return traces
